"""Labelled rows: AUC and log loss, and full ranking too if there are users and items."""

import time
from collections.abc import Mapping
from contextlib import suppress

import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import option
from graphrec.evaluation.metrics import auc, logloss, row_metrics
from graphrec.evaluation.protocol import FullRanking, Measurement, NothingToScore, Protocol
from graphrec.evaluation.ranking import require_finite
from graphrec.progress import OnProgress, silent


class LabelledRows(Protocol):
    """Measures labelled rows. `rate` is training's share of 1s, if `past` has lost its labels."""

    def __init__(self, past: HistoryIndex, held: Events, rate: float | None = None) -> None:
        self.past, self.counted, self.labels = past, held, held.columns["label"]
        has_both_classes = self.labels.any() and not self.labels.all()
        if not (has_both_classes and (len(past.events) or rate)):
            raise NothingToScore(
                f"The held-out rows ({len(held)}) are of one class, or none is left to train on, "
                f"so there is no AUC. Give more rows, or use {option('split', 'random')}."
            )
        self.rate = rate or past.events.columns["label"].double().mean().item()

        self.ranking = None
        with suppress(NothingToScore):
            self.ranking = FullRanking(past, held) if len(past.events.graph()) else None
        facts = self.ranking.facts if self.ranking else {"ranking": None, "users": None}
        self.facts = facts | {"rows": len(held), "training_rate": self.rate}
        self.offers = ("auc", "logloss", *(self.ranking.offers if self.ranking else ()))

    @torch.no_grad()
    def _logits(self, scorer: Scorer) -> Tensor:
        return scorer.logits(self.counted.numbered_like(self.past.events)).cpu()

    def _figures(self, logits: Tensor) -> dict[str, float]:
        logits, labels = require_finite(logits), self.labels
        return {"auc": auc(logits, labels), "logloss": logloss(logits, labels)}

    def check(self, scorer: Scorer) -> dict[str, float]:
        figures = self._figures(self._logits(scorer))
        if self.monitor == "logloss":  # a watched figure is the better the higher it is
            return {"-logloss": -figures["logloss"]} | figures
        if self.ranking and "@" in self.monitor:
            self.ranking.watch(self.monitor)
            return self.ranking.check(scorer) | figures
        return figures

    def measure(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        baselines: Mapping[str, Scorer],
        progress: OnProgress = silent,
    ) -> Measurement:
        started = time.perf_counter()
        logits = self._logits(scorer)
        seconds = time.perf_counter() - started

        no_figures: dict = {"metrics": {}, "baselines": {}, "new_user_metrics": None}
        ranked = Measurement(no_figures, pd.DataFrame(), bias={}, seconds=0, per_user=None)
        if self.ranking:
            ranked = self.ranking.measure(scorer, past, ks, baselines, progress)
        constant = self._figures(torch.full_like(logits, self.rate).logit())
        figures = ranked.figures | {
            "metrics": self._figures(logits) | ranked.figures["metrics"],
            "baselines": {"constant": constant} | ranked.figures["baselines"],
            "unknown_values": scorer.unknown_values(self.counted),
        }
        rows = {name: cells.numpy() for name, cells in row_metrics(logits, self.labels).items()}
        cases = pd.DataFrame(rows).rename_axis("row")
        return Measurement(figures, cases, ranked.bias, seconds + ranked.seconds, ranked.per_user)
