"""What a caller asked an update to do, checked before anything is read."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from graphrec.errors import UsageError, option
from graphrec.serving.catalogue import IdsLike, id_texts
from graphrec.settings.data import DataOptions, options_taken_by
from graphrec.settings.fields import parse
from graphrec.store.contents import Contents

logger = logging.getLogger(__name__)

_DECLARING = ("event_weight", "reject", "listed_col")


@dataclass(frozen=True)
class UpdateJob:
    """The sources and options of one update.

    Attributes:
        tables: A table of features for the side `user`, the side `item` or both.
        reading: The options that say how to read this update's files.
        declared: The options that become part of the run's intake.
    """

    dataset: Any
    tables: dict[str, Any]
    forgotten: list[str]
    force: bool
    reading: dict[str, Any]
    declared: DataOptions

    @classmethod
    def checked(
        cls,
        dataset: Any,
        tables: dict[str, Any],
        forget_user: IdsLike | None,
        force: bool,
        options: dict[str, Any],
    ) -> Self:
        tables = {side: table for side, table in tables.items() if table is not None}
        given = parse(DataOptions, options, "data")
        reading = {name: value for name, value in given.items() if name not in _DECLARING}
        for name in reading:
            if name not in options_taken_by("update"):
                raise UsageError(
                    f"An update keeps the run's {option(name)}. To change it, train again."
                )
            if dataset is None and not (name == "encoding" and tables):
                raise UsageError(
                    f"{option(name)} says how to read {option('dataset')}, so give that too."
                )
        if force and dataset is None:
            logger.warning("%s does nothing without %s.", option("force", True), option("dataset"))
        declared = DataOptions(**{name: given[name] for name in _DECLARING if name in given})
        declared.check()
        forgotten = [] if forget_user is None else [each.strip() for each in id_texts(forget_user)]
        return cls(dataset, tables, forgotten, force, reading, declared)

    @property
    def sources(self) -> list[Any]:
        """The export and the tables."""
        return [self.dataset, *self.tables.values()]

    @property
    def declares_kinds(self) -> bool:
        return bool(self.declared.event_weight or self.declared.reject)

    @property
    def is_empty(self) -> bool:
        asks = self.tables or self.forgotten or self.declares_kinds or self.declared.listed_col
        return self.dataset is None and not asks

    def require_taken_by(self, model: str, takes: Collection[str]) -> None:
        if self.tables and "features" not in takes:
            raise UsageError(f"{model} takes no features.")
        if self.declared.weighs_kinds and "weight" not in takes:
            raise UsageError(f"{model} takes no weights. Declare a kind with a weight of 1.")

    def options_for(self, contents: Contents) -> dict[str, Any]:
        """Add what is declared to a run's `data_options`. A kind that it has gets a new meaning."""
        old, new = contents.policy.options, self.declared
        redeclared = {*new.weights_by_kind, *(kind.strip().casefold() for kind in new.reject)}
        weights = zip(old.event_weight, old.weights_by_kind, strict=True)
        kept_weights = [text for text, kind in weights if kind not in redeclared]
        kept_rejects = [kind for kind in old.reject if kind.strip().casefold() not in redeclared]
        merged = {
            "event_weight": sorted({*kept_weights, *new.event_weight}),
            "reject": sorted({*kept_rejects, *new.reject}),
        }
        changes: dict[str, Any] = {
            name: texts for name, texts in merged.items() if texts != sorted({*getattr(old, name)})
        }
        changes |= {"listed_col": new.listed_col} if new.listed_col else {}
        return contents.record.data_options | changes
