"""The files in results/, and what it takes to show them."""

import json
from collections.abc import Iterable
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
NOT_RUN = "Not run."


def recorded(name: str) -> dict:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def figures(found: dict, names: list[str]) -> str:
    return " / ".join(f"{found[name]:.4f}".lstrip("0") for name in names if name in found)


def in_yardsticks(seconds: float, yardstick: float) -> str:
    return f"{seconds:.0f} s, {seconds / yardstick:.2f} Y"


def sittings(rows: Iterable[dict]) -> str:
    """Where some results were measured, and each Y that was measured with them."""
    yardsticks: dict[str, set[int]] = {}
    for row in rows:
        of_machine = yardsticks.setdefault(row["machine"], set())
        of_machine.update([round(row["yardstick"])] if "yardstick" in row else [])
    return " ".join(
        machine + (f"; Y = {' or '.join(map(str, sorted(seconds)))} s." if seconds else ".")
        for machine, seconds in sorted(yardsticks.items())
    )
