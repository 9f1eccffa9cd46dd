"""What the commands take for granted in a stored report. No checksum covers its file."""

from typing import Any

_COUNT = int | None  # a form that admits None may be missing
_FIGURES = [int | float]  # a list stands for a mapping whose values all have that form
_FORM = {
    "model": str,
    "settings": dict,
    "data_options": dict,
    "metrics": _FIGURES,
    "baselines": [_FIGURES],
    "published": [_FIGURES],
    "seconds": int | float,
    "dataset": {"name": str, **dict.fromkeys(("users", "items", "interactions"), _COUNT)},
    "protocol": {
        **dict.fromkeys(("split", "part", "fingerprint"), str),
        **dict.fromkeys(("ranking", "sampler", "cut"), str | None),
        **dict.fromkeys(("users", "new_users", "skipped_users", "unknown_items", "rows"), _COUNT),
        **{"k": list, "seed": int, "split_seed": int, "before_refit": bool},
    },
    "training": {"interrupted": bool, "epochs": int, "kept_epoch": int, "chosen": dict | None},
    "new_user_metrics": dict | None,
    "update": dict | None,
}


def is_report(report: Any) -> bool:
    """Tell whether a value has the form of a report, in either format."""
    return (
        _fits(report, _FORM)
        and bool(report["metrics"])
        and "new_user_metrics" in report
        and {"users", "items", "interactions"} <= report["dataset"].keys()
        and {"ranking", "sampler"} <= report["protocol"].keys()
        and all(isinstance(k, int) for k in report["protocol"]["k"])
    )


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, list):
        return isinstance(value, dict) and all(_fits(each, *form) for each in value.values())
    if isinstance(form, dict):
        return isinstance(value, dict) and all(_fits(value.get(k), v) for k, v in form.items())
    return isinstance(value, form)
