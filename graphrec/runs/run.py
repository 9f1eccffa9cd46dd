"""A trained model with all that it needs to answer in the user's own ids."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from graphrec.data.log import read_test_log
from graphrec.errors import GraphrecError
from graphrec.evaluation.protocol import HeldOut, cutoffs
from graphrec.models.base import Model
from graphrec.models.table import find_model
from graphrec.ops.machine import pick_device
from graphrec.runs.explanation import Explanation, explain
from graphrec.runs.export import export_vectors
from graphrec.runs.folder import Contents, read_run, write_run
from graphrec.runs.recommender import Id, Ids, Recommender
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse

Titles = Mapping[Any, str] | str | Path | None


class Run:
    """What `graphrec.train` and `graphrec.load` return.

    Ids are text. A number finds the id that is written the same, so `7` finds `"7"`.
    """

    def __init__(self, model: Model, contents: Contents, folder: Path | None = None) -> None:
        self._model, self._contents, self._folder = model, contents, folder

    def __repr__(self) -> str:
        report, (name, value) = self._contents.report, next(iter(self.metrics.items()))
        return f"<Run of {report['model']} on {report['dataset']['name']}: {name} {value:.4f}>"

    @property
    def metrics(self) -> dict[str, float]:
        """The figures measured in training, such as `recall@20`."""
        return dict(self._contents.report["metrics"])

    @property
    def report(self) -> dict[str, Any]:
        """The settings, data, protocol, figures and baselines, as `train --json` prints them."""
        folder = None if self._folder is None else str(self._folder)
        return self._contents.report | {"run": folder}

    @property
    def curve(self) -> pd.DataFrame:
        """The loss of each epoch, and the validation figures of those that were checked."""
        return pd.DataFrame(self._contents.curve)

    @property
    def model(self) -> torch.nn.Module:
        """The PyTorch module."""
        return self._model

    @cached_property
    def graph(self) -> HeteroData:
        """The graph that the model was trained on. Each node type has its `ids`."""
        return self._contents.seen.select(self._contents.trained).to_graph()

    @cached_property
    def _recommender(self) -> Recommender:
        device = next(self._model.buffers()).device
        return Recommender(self._model.scorer(), self._contents, device)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 20,
        *,
        history: Ids | None = None,
        allow: Ids | None = None,
        block: Ids | None = None,
        include_seen: bool = False,
        titles: Titles = None,
        encoding: str = DataOptions.encoding,
    ) -> pd.DataFrame:
        """The best `k` items for each user, as `user, rank, item, score, fallback`.

        Args:
            users: One id or several; all users by default. An unknown one gets popular items,
                with `fallback` true.
            k: The length of each list. It is shorter if too few items are left.
            history: Instead of `users`, the items of someone new.
            allow: Recommend only these items: ids, or the path of a file of them.
            block: Never recommend these items, given likewise.
            include_seen: Also recommend items that the user already has.
            titles: Adds a `title` column, from a mapping or from a file of items and titles.
            encoding: That of the files given as `allow`, `block` and `titles`.
        """
        blocks = list(
            self._recommender.blocks(
                users, k, history, allow, block, include_seen, titles, encoding
            )
        )
        return blocks[0] if len(blocks) == 1 else pd.concat(blocks, ignore_index=True)

    def iter_recommendations(
        self, users: Ids | None = None, k: int = 20, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """The rows of `recommend`, a block of users at a time, for lists too long to hold."""
        return self._recommender.blocks(users, k, **options)

    def similar(
        self, item: Id, k: int = 20, *, titles: Titles = None, encoding: str = DataOptions.encoding
    ) -> pd.DataFrame:
        """The `k` other items nearest to this one by cosine, as `rank, item, score`."""
        return self._recommender.similar(item, k, titles, encoding)

    def explain(self, user: Id, item: Id) -> Explanation:
        """Which of the user's items earned this item its score."""
        return explain(self._recommender, user, item)

    def export(self, folder: str | Path, *, overwrite: bool = False) -> dict[str, Any]:
        """Write the vectors with their ids, and with Faiss installed an index; return a summary."""
        return export_vectors(
            self._recommender.scorer, self._contents.seen, Path(folder), overwrite
        )

    def evaluate(
        self, test: Any = None, k: int | Iterable[int] | None = None, **options: Any
    ) -> dict[str, Any]:
        """Measure again, on the run's own held-out part or on `test`; return a report.

        Interactions that the model has seen are never scored. A model that was refitted on all
        rows has none left of its own, so without `test` it gives the figures from before the refit.

        Args:
            test: A path, a DataFrame, a SciPy matrix or a `HeteroData`.
            k: The cut-offs; by default those of training.
            **options: How to read `test`; by default as the training data was read.
        """
        started = time.perf_counter()
        contents, report = self._contents, self.report
        ks = report["protocol"]["k"] if k is None else cutoffs(k)
        known, held = contents.seen, contents.held_out
        if test is not None:
            reading = DataOptions(**parse(DataOptions, report["data_options"] | options, "data"))
            held = read_test_log(test, reading)
            report["published"] = {}
            report["protocol"] = report["protocol"] | {"split": "given test file", "part": "test"}
        elif held is None:
            if set(ks) <= set(report["protocol"]["k"]):
                return report
            raise GraphrecError(
                "This model was refitted on all rows, so none is left to measure another K on. "
                "Give --test with later rows, or train with that --k or with --no-refit."
            )
        elif report["protocol"]["part"] == "validation":
            known = known.select(contents.trained)

        held_out, recommender = HeldOut(known, held), self._recommender
        report |= held_out.measure(recommender.scorer, ks, recommender.device, contents.fallback)
        report["protocol"] = report["protocol"] | held_out.counts | {"k": ks, "before_refit": False}
        return report | {"seconds": time.perf_counter() - started}

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the run as a folder that stands alone. It appears whole or not at all."""
        write_run(Path(folder), self._contents, self._model.state_dict(), overwrite)
        self._folder = Path(folder)


def load(folder: str | Path, *, device: str = "cpu") -> Run:
    """Open a saved run. It needs neither the data nor the device that it was trained on."""
    target = pick_device(str(device))
    contents, weights = read_run(Path(folder))
    spec, stored = find_model(contents.report["model"]), contents.report["settings"]
    names = {field.name for field in fields(spec.settings)}
    settings = spec.settings(**{name: value for name, value in stored.items() if name in names})
    with torch.random.fork_rng([]):
        model = spec.build(settings, contents.seen.select(contents.trained).to_graph())
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise GraphrecError(f"The weights in {folder} are not this run's. Copy it again.") from None
    return Run(model.to(target).eval(), contents, Path(folder))
