"""The constructor arguments of a user's own layer or head, as settings of its model."""

import inspect
import json
import math
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch

from graphrec.errors import UsageError, option
from graphrec.settings.base import RankingSettings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import setting

_WIDTH = (
    r"(?!kernel).*(chan|dim|width|size|feat|hid|unit|emb|factor)"  # in_channels, hidden_dim
    r"|(.*_)?(n?in|n?out|[cdfhn])(put)?(_(?!.*(head|layer|hop|step))|$)"  # f_in, d_model, n
)
_TRAINS_OWN = ("model", "dataset", "test", "preset", "config", "k", "device", "out", "validate")


class Arguments:
    """An argument that has no default and is named like a width gets that of the embeddings.

    Each other one is a setting, so that it can be given, and so that a run stores its value.
    """

    def __init__(self, kind: type[torch.nn.Module]) -> None:
        taken = {*dir(RankingSettings), *(each.name for each in fields(DataOptions)), *_TRAINS_OWN}
        self.kind, self.widths, self.settable = kind, list[str](), dict[str, inspect.Parameter]()
        for name, each in inspect.signature(kind).parameters.items():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            if each.default is each.empty and re.match(_WIDTH, name.lower()):
                self.widths.append(name)
            elif each.default is each.empty or _can_be_stored(each.default):
                self.settable[f"own_{name}" if name in taken else name] = each

    def fields(self) -> list[tuple[str, Any, Any]]:
        """For `make_dataclass`. Runs of format 1 gave `dim` to each one that has no default."""
        found = []
        for name, each in self.settable.items():
            required = each.default is each.empty
            before = (lambda stored: stored["dim"]) if required else each.default
            about = f"The argument {each.name} of {self.kind.__name__}."
            declared = setting(
                None if required else each.default, about, least=-math.inf, before=before
            )
            found.append((name, str if isinstance(each.default, str) else Any, declared))
        return found

    def missing(self, values: Mapping[str, Any]) -> list[str]:
        required = (name for name, each in self.settable.items() if each.default is each.empty)
        return [name for name in required if values.get(name) is None]

    def require(self, values: Mapping[str, Any]) -> None:
        if missing := self.missing(values):
            raise UsageError(
                f"{self.kind.__name__} has no default for {' and '.join(missing)}, and only widths "
                f"follow {option('dim')}. Give {' and '.join(option(n, ...) for n in missing)}."
            )

    def construct(self, values: Mapping[str, Any]) -> torch.nn.Module:
        given = dict.fromkeys(self.widths, values["dim"])
        for name, each in self.settable.items():
            value = values.get(name, each.default)
            given[each.name] = tuple(value) if isinstance(value, list) else value
        return self.kind(**given)


def _can_be_stored(value: Any) -> bool:
    try:
        return not isinstance(value, list | dict) and bool(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return False
