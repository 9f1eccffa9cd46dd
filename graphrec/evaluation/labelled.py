"""Labelled rows: AUC and log loss, and full ranking too if there are users and items."""

import time
from contextlib import suppress
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from graphrec.core.graph import Interactions
from graphrec.data.examples import Examples
from graphrec.evaluation.metrics import auc, logloss, row_metrics
from graphrec.evaluation.protocol import FullRanking, Measurement, NothingToScore, Protocol
from graphrec.evaluation.ranking import require_finite
from graphrec.models.base import Scorer
from graphrec.models.field_model import FieldScorer
from graphrec.progress import OnProgress, silent


class LabelledRows(Protocol):
    """`known` has the positives that ranking leaves out; `rate` is their share in training."""

    def __init__(
        self, known: Interactions, rate: float, held: Examples, device: torch.device
    ) -> None:
        if held.labels.all() or not held.labels.any():
            raise NothingToScore(
                f"The {len(held)} held-out rows are of one class, so they have no AUC. Give more "
                "rows, or use --split random."
            )
        self.held, self.rate, self.ranking = held, rate, None
        with suppress(NothingToScore):
            self.ranking = FullRanking(known, held.positives, device) if len(known) else None
        self.facts = self.ranking.facts if self.ranking else {"ranking": None, "users": None}
        self.facts = self.facts | {"rows": len(held), "training_rate": rate}

    def _figures(self, logits: Tensor) -> dict[str, float]:
        logits, labels = require_finite(logits), self.held.labels
        return {"auc": auc(logits, labels), "logloss": logloss(logits, labels)}

    def check(self, scorer: Scorer) -> dict[str, float]:
        assert isinstance(scorer, FieldScorer)
        return self._figures(scorer.logits(self.held.frame)[0])

    def measure(
        self, scorer: Scorer, ks: list[int], fallback: Tensor, progress: OnProgress = silent
    ) -> Measurement:
        assert isinstance(scorer, FieldScorer)
        started = time.perf_counter()
        logits, unknown = scorer.logits(self.held.frame)
        seconds = time.perf_counter() - started

        found: dict[str, Any] = {"metrics": {}, "baselines": {}, "new_user_metrics": None}
        bias: dict[str, float] = {}
        if self.ranking:
            found, _, bias, ranking = self.ranking.measure(scorer, ks, fallback, progress)
            seconds += ranking
        constant = self._figures(torch.full_like(logits, self.rate).logit())
        figures = found | {
            "metrics": self._figures(logits) | found["metrics"],
            "baselines": {"constant": constant} | found["baselines"],
            "unknown_values": unknown,
        }
        rows = {name: of.numpy() for name, of in row_metrics(logits, self.held.labels).items()}
        return Measurement(figures, pd.DataFrame(rows).rename_axis("row"), bias, seconds)
