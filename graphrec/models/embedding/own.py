"""A user's own `MessagePassing` layer or head, as a model like any other."""

import inspect
import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, make_dataclass
from typing import Any, ClassVar

import torch
from torch_geometric.nn import MessagePassing

from graphrec.errors import UsageError, option
from graphrec.models.embedding.encoder import Encoder
from graphrec.models.embedding.model import EmbeddingModel
from graphrec.ops.seeds import seeded
from graphrec.settings.base import RankingSettings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import redefault, setting

_WIDTH = (
    r"(?!kernel).*(chan|dim|width|size|feat|hid|unit|emb|factor)"  # in_channels, hidden_dim
    r"|(.*_)?(n?in|n?out|[cdfhn])(put)?(_(?!.*(head|layer|hop|step))|$)"  # f_in, d_model, n
)
_KEYWORDS = ("model", "dataset", "test", "preset", "config", "k", "device", "out", "validate")


class Arguments:
    """The constructor arguments of a user's layer or head.

    One that has no default and is named like a width gets that of the embeddings. Each other one
    is a setting, so that it can be given, and so that a run stores its value.
    """

    def __init__(self, kind: type[torch.nn.Module]) -> None:
        taken = {*dir(RankingSettings), *(each.name for each in fields(DataOptions)), *_KEYWORDS}
        self.kind = kind
        self.widths: list[str] = []
        self.settable: dict[str, inspect.Parameter] = {}
        for name, each in inspect.signature(kind).parameters.items():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            if each.default is each.empty and re.match(_WIDTH, name.lower()):
                self.widths.append(name)
            elif each.default is each.empty or _can_be_stored(each.default):
                self.settable[f"own_{name}" if name in taken else name] = each

    def fields(self) -> list[tuple[str, Any, Any]]:
        """Declare the settings, as `make_dataclass` takes them."""
        found = []
        for name, each in self.settable.items():
            required = each.default is each.empty
            # Runs of format 1 gave `dim` to each argument that has no default.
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

    def construct(self, values: Mapping[str, Any]) -> torch.nn.Module:
        given = dict.fromkeys(self.widths, values["dim"])
        for name, each in self.settable.items():
            value = values.get(name, each.default)
            given[each.name] = tuple(value) if isinstance(value, list) else value
        return self.kind(**given)


class _LayerModel(EmbeddingModel):
    """Your own layer, in place of LightGCN's."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        own: ClassVar[Arguments]

        precision: str = redefault(RankingSettings, "precision", "float32")  # it may expect that

        def check(self, given: Collection[str]) -> None:
            if missing := self.own.missing(vars(self)):
                flags = " and ".join(option(name, ...) for name in missing)
                raise UsageError(
                    f"{self.own.kind.__name__} has no default for {' and '.join(missing)}, and "
                    f"only widths follow {option('dim')}. Give {flags}."
                )
            super().check(given)

    settings: Settings

    def make_conv(self, dim: int) -> torch.nn.Module:
        return self.settings.own.construct(vars(self.settings))

    def make_encoder(self) -> Encoder:
        return Encoder(self.make_convs())


class _HeadModel(EmbeddingModel):
    """Your own head, trained as mf is."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(_LayerModel.Settings):
        hops: int = redefault(RankingSettings, "hops", 0)

        def check(self, given: Collection[str]) -> None:
            self.refuse_cosines()
            super().check(given)

    settings: Settings

    def make_head(self) -> torch.nn.Module:
        return self.settings.own.construct(vars(self.settings))

    @classmethod
    def preset_name(cls, name: str, settings: Any) -> str:
        return "lightgcn" if settings.hops else "mf"


def as_model(kind: type[torch.nn.Module]) -> type[EmbeddingModel]:
    """Make the model that has this layer or head, with its constructor's arguments as settings."""
    own = Arguments(kind)
    base: Any = _LayerModel if _is_layer(own) else _HeadModel
    settings = make_dataclass(
        "Settings",
        own.fields(),
        bases=(base.Settings,),
        namespace={"own": own},
        frozen=True,
        kw_only=True,
    )
    return type(kind.__name__, (base,), {"Settings": settings, "__doc__": base.__doc__})


def _is_layer(own: Arguments) -> bool:
    """Tell whether the class is a `MessagePassing`, takes edges, or holds a `MessagePassing`."""
    inputs = list(inspect.signature(own.kind.forward).parameters)[2:3]
    if issubclass(own.kind, MessagePassing) or any(n.startswith(("edge", "adj")) for n in inputs):
        return True
    if own.missing({}):
        return False
    with seeded(0, torch.device("cpu")):
        parts = own.construct({"dim": RankingSettings.dim}).modules()
    return any(isinstance(part, MessagePassing) for part in parts)


def _can_be_stored(value: Any) -> bool:
    try:
        return not isinstance(value, list | dict) and bool(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return False
