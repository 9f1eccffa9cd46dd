"""Printing: results to standard output, all else to standard error. Users' text stays text."""

import json
import logging
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import typer
from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from graphrec.passwords import masked
from graphrec.progress import OnProgress, Progress, silent

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LINES = 10

errors = Console(stderr=True)


def literal(value: Any, style: str = "") -> Text:
    """Text with no markup, and with control characters spelled out."""
    return Text(_CONTROLS.sub(lambda match: repr(match[0])[1:-1], str(value)), style)


def say(line: str) -> None:
    Console().print(literal(line), soft_wrap=True)


def note(line: str, style: str = "") -> None:
    errors.print(literal(masked(line), style), soft_wrap=True)


def warn(message: str) -> None:
    note(f"Warning: {message}", "yellow")


def fail(message: str, code: int = 1) -> NoReturn:
    note(f"Error: {message}", "red")
    raise typer.Exit(code)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    columns = (Column(literal(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(
            *(literal(f"{cell:.4f}" if isinstance(cell, float) else cell) for cell in row)
        )
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)


def print_wide_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In as many parts as the terminal needs, each with the first column again."""
    console = Console()
    widths = [max(map(len, column)) + 3 for column in zip(header, *rows, strict=True)]
    parts = [[0]]
    for column, width in enumerate(widths[1:], 1):
        full = sum(widths[each] for each in parts[-1]) + width > console.width + 3
        if console.is_terminal and full and len(parts[-1]) > 1:
            parts.append([0])
        parts[-1].append(column)
    for part in parts:
        print_table([header[n] for n in part], ([row[n] for n in part] for row in rows))
        print()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            warn(record.getMessage())
        else:
            note(record.getMessage())


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("graphrec"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def keeping_quiet() -> Iterator[OnProgress]:
    """For a process whose notes and progress would only repeat those of another."""
    logging.getLogger("graphrec").setLevel(logging.ERROR)
    yield silent


@contextmanager
def showing_progress() -> Iterator[OnProgress]:
    """A live bar on a terminal, and a line every ten seconds in a log."""
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=12),
        bars.TimeRemainingColumn(compact=True),
        bars.TextColumn("left  {task.fields[note]}", markup=False),
        console=errors,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,  # seconds; it must hold two steps, however large the graph
        disable=not errors.is_terminal,
    )
    task = display.add_task("", note="", visible=False)
    stage, printed_at = "", 0.0

    def show(progress: Progress) -> None:
        nonlocal stage, printed_at
        if progress.stage != stage:
            stage, printed_at = progress.stage, time.monotonic() - _SECONDS_BETWEEN_LINES + 1
            display.reset(task, description=stage, visible=True, note="")
        display.update(task, completed=progress.done, total=progress.total, note=progress.note)
        due = time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES
        if display.disable and due and (left := display.tasks[0].time_remaining) is not None:
            parts = (f"{progress.done / progress.total:.0%}", progress.note, f"{left:.0f} s left")
            note(f"{stage}: {', '.join(filter(None, parts))}")
            printed_at = time.monotonic()

    with display:
        yield show
