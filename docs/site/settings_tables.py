"""Each model's settings as a Markdown table, read from its class."""

import html
import math
from typing import Any

from graphrec import Around, GraphrecError, Range, Settings, list_models
from graphrec.data.sources import DataSources
from graphrec.runs.job import TrainingJob, load_data
from graphrec.settings.fields import Spec, specs

_HEADER = ["Setting", "Meaning", "Declared default", "On `demo`", "Allowed", "`tune` tries"]


def settings_tables() -> str:
    return "\n\n".join(_section(model["name"], model["about"]) for model in list_models())


def _section(name: str, about: str) -> str:
    job = TrainingJob.checked(name, DataSources("demo"), {}, validate=True)
    kind, chosen, space = job.model_class, None, None
    try:
        data = load_data(job)
    except GraphrecError:
        if not kind.needs:
            raise
        source = f"It needs {' and '.join(sorted(kind.needs))}, which `demo` lacks."
    else:
        chosen = job.settings_for(data)
        space = kind.search_space(chosen, data.train.shape)
        source = "It has a preset for `demo`." if job.preset_settings else ""
    rows = [_HEADER, ["---"] * len(_HEADER)] + [
        [
            f"`{key}`",
            html.escape(spec.about, quote=False).replace("|", r"\|"),
            _value(getattr(kind.Settings, key)),
            _on_demo(key, chosen) if chosen else "",
            _allowed(spec, getattr(kind.Settings, key)),
            _tried(key, spec, space),
        ]
        for key, spec in specs(kind.Settings).items()
    ]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## {name}\n\n{about}. {source}\n\n{table}"


def _text(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _value(value: Any) -> str:
    return f"`{_text(value)}`" if _text(value) else "empty"


def _on_demo(key: str, chosen: Settings) -> str:
    if reason := chosen.unused().get(key):
        return f"no effect {reason}"
    value = getattr(chosen, key)
    return _value(value) if value == getattr(type(chosen), key) else f"**{_value(value)}**"


def _allowed(spec: Spec, default: Any) -> str:
    if spec.choices:
        return ", ".join(map(_value, spec.choices))
    if isinstance(default, bool):
        return "`true`, `false`"
    each = "each " if isinstance(default, tuple) else ""
    if spec.most < math.inf:
        return f"{each}{_text(spec.least)} to {_text(spec.most)}"
    return f"{each}≥ {_text(spec.least)}"


def _tried(key: str, spec: Spec, space: dict[str, Range] | None) -> str:
    """The declared rule, and what it comes to on the demo data if that is something else."""
    if spec.search is None:
        rule = ""
    elif isinstance(spec.search, Around):
        rule = f"÷{spec.search.factor} to ×{spec.search.factor}"
    else:
        rule = _span(spec.search)
    if space is None:
        return rule
    found = _span(space[key]) if key in space else ""
    return rule if found == rule else f"{rule}<br>on `demo`: {found or 'not tuned'}"


def _span(span: Range) -> str:
    return f"{span.low:.4g} to {span.high:.4g}"
