"""One update of one run: first its log changes, and then its model follows."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.data.dataset import Dataset
from graphrec.data.logs.feature_files import read_features
from graphrec.errors import GraphrecError, UsageError
from graphrec.progress import OnProgress
from graphrec.runs.baselines import Baselines
from graphrec.runs.growing_log import GrowingLog
from graphrec.runs.stages import fit_once
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.store import posted
from graphrec.store.contents import Contents

if TYPE_CHECKING:
    from graphrec.store.event_store import EventStore

_FIGURES = ["metrics", "baselines", "new_user_metrics", "protocol", "training"]


class Change:
    """Gathers what is added or forgotten, until `carry_out` gives the new model and contents."""

    def __init__(self, model: Model, contents: Contents) -> None:
        self.model, self.before, self.report = model, contents, contents.report
        self.options = DataOptions(**parse(DataOptions, self.report["data_options"], "data"))
        self.log, self.takes = GrowingLog(contents, self.options), model.needs | model.accepts
        self.absorbed, self.span, self.erased = dict(contents.absorbed), (0, 0), 0

    def add_posted_events(self, store: "EventStore") -> None:
        state = store.state()
        self.span = (start := self.absorbed.get(state.identity, 0), max(start, state.last))
        self.absorbed |= {state.identity: self.span[1]} if self.span[1] else {}
        self.log.add_posted([event for _, event in store.events(*self.span)])

    def add_posted_items(self, store: "EventStore") -> None:
        """Columns that the model was not trained with are only for the server's rules."""
        if (features := self.log.rows.items.features) is not None:
            table = posted.as_table(store.items(*self.span), features)
            table = table[table.columns.intersection(features.columns)].dropna(how="all")
            if len(table):
                self.log.describe("items", table, "text" in self.takes)

    def describe(self, side: str, source: Any, encoding: str) -> None:
        if "features" not in self.takes:
            raise UsageError(f"{self.report['model']} takes no features.")
        in_log = self.report["dataset"].get("reading", {}).get("columns", {}).get(side, "")
        known, text = (
            set(getattr(self.log.rows, f"{side}s")),
            side == "item" and "text" in self.takes,
        )
        table = read_features(source, side, encoding, in_log, known=known, text=text)
        self.log.describe(f"{side}s", table, text)

    def forget(self, users: list[str]) -> set[str]:
        found = self.log.forget(spellings(users)) if users else set()
        self.erased = len(found)
        return found

    def carry_out(self, device: torch.device, progress: OnProgress) -> tuple[Model, Contents]:
        before, rows = self.before, self.log.ledger.standing()
        changed = bool(self.erased or self.log.counts["added"]) or not _same(rows, before.learned)
        report = copy.deepcopy(self.report) | {"update": self._summary(rows, changed)}
        if not changed:
            return self.model.to(device), replace(before, report=report, absorbed=self.absorbed)
        if not len(rows):
            raise GraphrecError("No row would be left. Delete the run's folder instead.")

        model, protocol = self._fit(rows, device, progress), report["protocol"]
        protocol["before_refit"] = True
        report["dataset"] |= {
            "users": int((~rows.users.unlisted).sum()) or None,
            "items": len(rows.items) or None,
            "interactions": rows.shape.rows,
        }
        baselines = Baselines(protocol["split"] == "time", half_life=before.trending_half_life)
        return model, replace(
            before,
            report=report,
            seen=rows,
            trained=torch.ones(len(rows), dtype=torch.bool),
            fallback=baselines.fallback(rows),
            held_out=None,
            negatives=None,
            measured_on=None,
            per_user=None,
            arguments=model.arguments(),
            ledger=self.log.ledger if self.log.has_quantities else None,
            absorbed=self.absorbed,
        )

    def _fit(self, rows: Events, device: torch.device, progress: OnProgress) -> Model:
        protocol, training = self.report["protocol"], self.report["training"]
        data = Dataset("", protocol["split"], rows, None, sampled=self.options.sampled_negatives)
        context = FitContext(
            device,
            data.validation_splitter(self.options),
            progress,
            replay=History(kept_epoch=training["kept_epoch"], chosen=training.get("chosen") or {}),
            name="Updating",
            repeats=protocol.get("repeats", False),
        )
        start = None if self.erased else self.model
        model, history = fit_once(type(self.model), self.model.settings, rows, context, start)
        if history.interrupted:
            raise KeyboardInterrupt
        return model.eval()

    def _summary(self, rows: Events, changed: bool) -> dict[str, Any]:
        counts, seen = self.log.counts, self.before.seen
        number = self.report.get("update", {}).get("number", 0) + changed
        return {
            "number": number,
            "changed": changed,
            **{f"{kind}_rows": counts[kind] for kind in ("added", "known", "dropped")},
            "new_users": int((~rows.users.unlisted[len(seen.users) :]).sum()),
            "new_items": len(rows.items) - len(seen.items),
            "forgotten_users": self.erased,
            "predating": _FIGURES if number else [],
        }


def spellings(users: list[str]) -> set[str]:
    """Each id with and without ".0", which a spreadsheet may have added."""
    return {each for user in users for each in (user, user.removesuffix(".0"), f"{user}.0")}


def _same(rows: Events, learned: Events) -> bool:
    for ours, theirs in ((rows.users, learned.users), (rows.items, learned.items)):
        tables = [
            None if each.features is None else each.features.to_csv() for each in (ours, theirs)
        ]
        if tables[0] != tables[1]:
            return False
    return rows.checksums() == learned.checksums()
