"""The one set of rules for rows that enter a run, whether by `train`, `update` or a post."""

import fnmatch
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ids import short_spelling
from graphrec.core.ledger import POSTED, Ledger, with_weights
from graphrec.core.relations import Relations
from graphrec.data.erasures import Erasures
from graphrec.settings.data import DataOptions


@dataclass(frozen=True)
class IntakePolicy:
    """Which rows a run admits, and what they mean."""

    options: DataOptions = field(default_factory=DataOptions)
    kinds: frozenset[str] | None = None  # those of its log, in lower case; None admits any kind
    erasures: Erasures = field(default_factory=Erasures)

    def admit(self, ledger: Ledger) -> tuple[Ledger, Counter[str]]:
        """Return the rows that are admitted, and by cause the number of those that are not."""
        rows, options = ledger.rows, self.options
        ledger = self.with_rejections(ledger)
        interaction = ~ledger.rejects & (ledger.units > 0)
        unknown = {kind for kind in rows.kinds if not self.knows(kind)}
        causes = {
            "erased user": self.erasures.cover(rows),
            "excluded": self._of_excluded_items(rows),
            # A post was checked when it was acknowledged, and keeps the meaning that it had then.
            "unknown kind": rows.of_kinds(unknown) & (ledger.origin != POSTED),
            "event weight 0": rows.of_kinds(options.weightless_kinds) & ~ledger.rejects,
        }
        if rows.weight is not None:  # a labelled row of an export may be kept for its context
            may_go = interaction if rows.label is None else interaction & (ledger.origin == POSTED)
            causes["weight 0"] = may_go & (rows.weight == 0)
        kept, dropped = torch.ones(len(rows), dtype=torch.bool), Counter[str]()
        for cause, unwanted in causes.items():
            dropped[cause] = int((kept & unwanted).sum())
            kept &= ~unwanted
        if not kept.all():
            ledger = ledger.select(kept)
            ledger = replace(ledger, rows=ledger.rows.compact())
        return ledger, +dropped

    def admit_table(self, side: str, table: pd.DataFrame) -> pd.DataFrame:
        """Drop from a table of features the items that are excluded, or the erased users."""
        unwanted = (
            self.excludes(table.index) if side == "item" else self.erasures.among(table.index)
        )
        return table[~unwanted] if unwanted.any() else table

    def admit_relations(self, relations: Relations) -> Relations:
        """Drop the same from a graph's further edges."""
        erased, unwanted = self.erasures.among(relations.users), self.excludes(relations.items)
        if not (erased.any() or unwanted.any()):
            return relations
        return relations.among(relations.users[~erased], relations.items[~unwanted])

    def with_rejections(self, ledger: Ledger) -> Ledger:
        """Mark the rows of the rejecting kinds."""
        rejecting = ledger.rows.of_kinds(self.options.rejecting_kinds)
        return replace(ledger, rejects=ledger.rejects | rejecting) if rejecting.any() else ledger

    def weighed(self, rows: Events) -> Events:
        """Multiply each row's own weight by that of its kind."""
        if not self.options.weighs_kinds:
            return rows
        rows, weights = with_weights(rows), self.options.weights_by_kind
        if rows.kind is None:
            return rows
        of_kinds = torch.tensor([weights.get(kind, 1.0) for kind in rows.kinds])
        return replace(rows, weight=rows.columns["weight"] * of_kinds[rows.kind])

    def targeted(self, rows: Events) -> Events:
        """Name the kinds that are to be foreseen, if the user has chosen some."""
        options = self.options
        if not options.target:
            return rows
        return replace(rows, target=options.target_kinds, weighs_evidence=options.weighs_evidence)

    def excludes(self, items: pd.Index) -> np.ndarray:
        """Mark the ids that `exclude` names, in either spelling of a whole number."""
        patterns = self.options.exclude
        if not patterns:
            return np.zeros(len(items), bool)
        names = set(patterns)  # an id may itself hold a character such as [
        wild = [fnmatch.translate(each) for each in patterns if re.search(r"[*?\[]", each)]
        wildcards = re.compile("|".join(wild))

        def is_named(text: str) -> bool:
            return text in names or bool(wild and wildcards.match(text))

        return np.array([is_named(each) or is_named(short_spelling(each)) for each in items], bool)

    @property
    def known_kinds(self) -> set[str]:
        """The kinds that the log has, and those that the user declared."""
        declared = {*self.options.weights_by_kind, *self.options.rejecting_kinds}
        return declared | (self.kinds or set())

    def knows(self, kind: str) -> bool:
        """Tell whether a kind is admitted. An event with no kind is an ordinary interaction."""
        return self.kinds is None or not kind or kind in self.known_kinds

    def is_main(self, kind: str) -> bool:
        """Tell whether an event with no kind may be one of this kind, since none weighs more."""
        weights = self.options.weights_by_kind
        interactions = self.known_kinds - self.options.rejecting_kinds
        heaviest = max((weights.get(each, 1) for each in interactions), default=0)
        return not kind or weights.get(kind, 1) >= heaviest

    def with_kinds_of(self, rows: Events) -> Self:
        """From now on admit only the kinds of these rows, and those that are declared."""
        return replace(self, kinds=frozenset(filter(None, rows.kinds)))

    def _of_excluded_items(self, rows: Events) -> Tensor:
        if not self.options.exclude:
            return torch.tensor(False)
        marks = np.append(self.excludes(rows.items.text), False)  # a row may have no item
        return torch.from_numpy(marks)[rows.item]
