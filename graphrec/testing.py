"""Tests that every model must pass, which you can run on your own."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from graphrec.data.named.synthetic import synthetic_shop
from graphrec.errors import unsaid
from graphrec.models.registry import ModelName, find_model
from graphrec.progress import Progress
from graphrec.runs.run import Run, load
from graphrec.runs.train import train
from graphrec.settings.base import EmbeddingSettings, TimeSettings
from graphrec.settings.fields import parse

__all__ = ["ModelContract", "check_model"]

_LOG_SIZE = 80, 100, 1500  # users, items and rows


class ModelContract:
    """Subclass it in a pytest file, and name your model. Its tests train on a small invented log.

    Attributes:
        model: A class, `file.py:Class` or a built-in name.
        settings: Any settings to train with. An `EmbeddingModel` gets three epochs by default.

    Example:
        >>> class TestEASE(ModelContract):
        ...     model, settings = "ease", {"l2": 10}
        >>> TestEASE().test_a_saved_run_gives_the_same_answers()
    """

    model: ClassVar[ModelName]
    settings: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def train(cls, **more: Any) -> Run:
        """Train the model on the invented log, with all that it needs or accepts but labels."""
        kind = find_model(cls.model)[1]
        takes = kind.needs | kind.accepts
        log = _invented_log()
        keywords: dict[str, Any] = {"split": "time", "device": "cpu", "trending": False}
        if issubclass(kind.Settings, EmbeddingSettings):
            keywords |= {"epochs": 3, "check_every": 1}
        if issubclass(kind.Settings, TimeSettings):
            keywords["half_life"] = 30  # so that there is one fit, which no other can replace
        if "weight" in takes:
            keywords["weight_col"] = "quantity"
        if "label" in kind.needs:
            keywords["label_col"] = "liked"
            log["liked"] = log["quantity"] > 1
        if "kinds" in kind.needs:
            keywords["target"] = "buy"
            log["event"] = np.resize(["view", "buy", "cart", "buy", "view"], len(log))
        if "features" in takes:
            items = log["item"].drop_duplicates()
            keywords["item_features"] = pd.DataFrame({"item": items, "aisle": items.str[:3]})
        with unsaid():  # so short a training warns that it has learned too little
            return train(cls.model, log, **{**keywords, "refit": False, **cls.settings, **more})

    @classmethod
    @cache
    def run(cls) -> Run:
        """Return one trained run, which the tests share."""
        return cls.train()

    def test_scores_are_finite_and_a_new_tensor(self) -> None:
        scores = self._scores([0, 1, 2])
        assert scores.shape == (3, len(self.run().graph["item"].ids)), "Score every item."
        assert scores.dtype == torch.float32, "Scores must be float32."
        assert scores.isfinite().all(), "Scores must be finite."
        before, scorer, query = scores.clone(), self.run()._scorer, self._query([0, 1, 2])
        with torch.no_grad():
            scorer.scores(query).fill_(-7)
        _assert_close(
            self._scores([0, 1, 2]), before, "Scores must be a new tensor, with no chance in it."
        )

    def test_some_items_score_as_they_do_among_all(self) -> None:
        items = torch.tensor([[4, 0, 4], [1, 9, 2]])
        expected = self._scores([3, 1]).gather(1, items)
        _assert_close(self._scores([3, 1], items), expected, "Given `items`, score those alone.")

    def test_a_user_scores_the_same_alone_as_among_others(self) -> None:
        _assert_close(
            self._scores([5]), self._scores([2, 5, 7])[1:2], "Rows must not affect each other."
        )

    def test_someone_new_gets_items_that_they_lack(self) -> None:
        history = self.run().graph["item"].ids[:3]
        found = self.run().recommend(history=history, k=5)
        assert len(found) == 5
        assert not set(found["item"]) & set(history)
        assert not found["fallback"].any(), "Score `query.new_rows` from `query.history`."

    def test_a_saved_run_gives_the_same_answers(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            self.run().save(Path(scratch, "run"))
            again = load(Path(scratch, "run"), model=self.model)
        self._require_same_run(again, "Keep all that `fit` learns in parameters and buffers.")

    def test_the_seed_decides_the_result(self) -> None:
        self._require_same_run(self.train(), "Draw only from torch's, NumPy's or Python's seed.")

    def test_an_interrupted_training_resumes_to_the_same_result(self) -> None:
        def interrupt(progress: Progress) -> None:
            if progress.stage != "Ranking" and progress.done > progress.total / 2:
                raise KeyboardInterrupt

        with tempfile.TemporaryDirectory() as scratch:
            with suppress(KeyboardInterrupt):
                self.train(out=Path(scratch, "run"), progress=interrupt)
            resumed = self.train(out=Path(scratch, "run"), resume=True)
        self._require_same_run(resumed, "Keep what outlasts an epoch in a buffer.")

    def test_the_ends_of_its_search_space_are_allowed(self) -> None:
        model: Any = self.run().model
        space = model.search_space(model.settings)
        for end in (0, 1):
            drawn = {name: span[end] for name, span in space.items()}
            replace(model.settings, **parse(model.Settings, drawn, "search")).check(())

    def _query(self, users: list[int]) -> Any:
        return self.run()._past.query(torch.tensor(users))

    def _scores(
        self, users: list[int], items: torch.Tensor | None = None, run: Run | None = None
    ) -> torch.Tensor:
        scorer, query = (run or self.run())._scorer, self._query(users)
        with torch.no_grad():
            return scorer.scores(query, items)

    def _require_same_run(self, other: Run, cure: str) -> None:
        users = list(range(20))
        _assert_close(self._scores(users, run=other), self._scores(users), cure)


def check_model(model: ModelName, **settings: Any) -> None:
    """Run all tests of `ModelContract` on a model, without pytest.

    Args:
        model: A class, `file.py:Class` or a built-in name.
        **settings: Any settings to train with.

    Raises:
        AssertionError: At the first test that fails. Its message says what to mend.

    Example:
        >>> check_model("itemknn", neighbors=20)
    """
    tests = type("Tests", (ModelContract,), {"model": model, "settings": settings})()
    for name in vars(ModelContract):
        if name.startswith("test_"):
            getattr(tests, name)()


def _invented_log() -> pd.DataFrame:
    rows = synthetic_shop(*_LOG_SIZE).frame().astype(str)
    random = np.random.default_rng(0)
    hours = pd.to_timedelta(random.permutation(len(rows)), "h")
    quantity = random.integers(1, 4, len(rows))
    return rows.assign(time=pd.Timestamp("2024-01-01") + hours, quantity=quantity)


def _assert_close(found: torch.Tensor, expected: torch.Tensor, cure: str) -> None:
    tolerance = 1e-4 * expected.abs().max().item()
    torch.testing.assert_close(
        found, expected, rtol=0, atol=tolerance, msg=lambda m: f"{cure}\n{m}"
    )
