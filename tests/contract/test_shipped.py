"""Every built-in model passes the tests that users run on their own, and those tests can fail."""

import random

import pytest
import torch

import graphrec
from graphrec import testing
from graphrec.models.registry import MODELS, describe_model
from graphrec.testing import check_model


@pytest.mark.parametrize("model", MODELS)
def test_a_built_in_model_keeps_the_contract(model, monkeypatch):
    monkeypatch.setattr(testing, "_LOG_SIZE", (40, 50, 400))
    settings = describe_model(model)["settings"]
    quick = {"epochs": 2, "batch_size": 128}
    if model not in ("lightgcn", "ease"):  # the trend is added to every model in the same way
        quick["trend"] = 0
    check_model(model, **{name: value for name, value in quick.items() if name in settings})


class Table(graphrec.Scorer):
    def __init__(self, table):
        self.table = table

    def scores(self, query, items=None):
        rows = self.table[query.users]
        for row in query.new_rows:
            rows[row] = self.table[:, query.history.of(row)].sum(1) @ self.table
        return rows if items is None else rows.gather(1, items)


class Sound(graphrec.Model):
    Settings, scorer_class = graphrec.SolvedSettings, Table

    def __init__(self, settings, events):
        super().__init__(settings, events)
        self.register_buffer("table", torch.zeros(len(events.users), len(events.items)))

    def fit(self, events, context):
        self.table.uniform_()

    def scorer(self):
        return self.scorer_class(self.table)


class Forgetful(Sound):
    shift = 0

    def fit(self, events, context):
        super().fit(events, context)
        self.shift = events.graph().item_degrees()

    def scorer(self):
        return Table(self.table + self.shift)


class Unseeded(Sound):
    def fit(self, events, context):
        self.table.uniform_(
            generator=torch.Generator().manual_seed(random.SystemRandom().getrandbits(60))
        )


class Blind(Sound):
    class scorer_class(Table):
        def scores(self, query, items=None):
            return self.table[query.users] if items is None else super().scores(query, items)


class Careless(Sound):
    class scorer_class(Table):
        def scores(self, query, items=None):
            return super().scores(query)


class Sociable(Sound):
    class scorer_class(Table):
        def scores(self, query, items=None):
            return super().scores(query, items) * len(query)


class Drifting(graphrec.EmbeddingModel):
    steps = 0

    def loss(self, batch, encoded):
        self.steps += 1
        return super().loss(batch, encoded) + encoded.table.square().mean() * self.steps


def test_a_sound_model_passes():
    check_model(Sound)


@pytest.mark.parametrize(
    ("model", "cure"),
    [
        (Forgetful, "in parameters and buffers"),
        (Unseeded, "seed"),
        (Blind, "query.history"),
        (Careless, "score those alone"),
        (Sociable, "affect each other"),
        (Drifting, "outlasts an epoch"),
    ],
)
def test_a_faulty_model_is_told_what_to_mend(model, cure):
    with pytest.raises(AssertionError, match=cure):
        check_model(model)


def test_saving_warns_of_a_model_that_would_reopen_as_another(shop, caplog):
    graphrec.train(Sound, shop, out="sound")
    assert "other scores" not in caplog.text
    graphrec.train(Forgetful, shop, out="forgetful")
    assert "Forgetful gives other scores once it is opened again" in caplog.text


def test_a_scorer_that_only_looks_users_up_never_serves_someone_new_as_the_last(shop, caplog):
    found = graphrec.train(Blind, shop).recommend(history=["tea-1"])
    assert found["fallback"].all()
    assert "does not read histories" in caplog.text
