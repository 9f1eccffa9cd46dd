"""A trained model with all that it needs to answer in the user's own ids."""

import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from graphrec.core.model import Model
from graphrec.core.query import Past
from graphrec.core.scorer import Scorer
from graphrec.data.logs.clicks import without_seen
from graphrec.data.logs.log import read_test
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.evaluation.choice import choose_protocol
from graphrec.evaluation.protocol import cutoffs
from graphrec.models.registry import MODELS, ModelName
from graphrec.ops.machine import pick_device
from graphrec.runs.opening import class_of, rebuilt, warn_unless_it_reopens
from graphrec.runs.stages import baselines
from graphrec.serving.explanation import Explanation, explain
from graphrec.serving.export import export_vectors
from graphrec.serving.prediction import predict
from graphrec.serving.recommender import Id, Ids, Recommender
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.store.contents import Contents
from graphrec.store.folder import read_run, write_run

Titles: TypeAlias = Mapping[Any, str] | pd.DataFrame | str | Path | None


class Run:
    """What `graphrec.train` and `graphrec.load` return.

    Ids are text. A number finds the id that is written the same, so `7` finds `"7"`.
    """

    def __init__(
        self, model: Model, contents: Contents, device: torch.device, folder: Path | None = None
    ) -> None:
        self._past = Past(contents.learned, device, contents.cut)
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
        return self._contents.learned.graph().to_hetero()

    @cached_property
    def _scorer(self) -> Scorer:
        return self._model.frozen()

    @cached_property
    def _recommender(self) -> Recommender:
        if not len(self._contents.seen.items):
            raise GraphrecError("This run's data has no users and items. Use predict instead.")
        return Recommender(self._scorer, self._contents, self._past)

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
            titles: Adds a `title` column, from a mapping or from a table of items and titles.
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
        """The `k` other items most like this one, as `rank, item, score`."""
        return self._recommender.similar(item, k, titles, encoding)

    def explain(self, user: Id, item: Id) -> Explanation:
        """Which of the user's items earned this item its score."""
        return explain(self._recommender, user, item)

    def export(self, folder: str | Path, *, overwrite: bool = False) -> dict[str, Any]:
        """Write the vectors with their ids, and with Faiss installed an index; return a summary."""
        return export_vectors(self._recommender.scorer, self._past, Path(folder), overwrite)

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
        protocol, device, cut = report["protocol"], self._past.device, contents.cut
        known, held, negatives = contents.seen, contents.held_out, contents.negatives
        if test is None and options:
            raise UsageError(
                f"{option(min(options))} says how to read {option('test')}, so give that too."
            )
        if test is not None:
            context = known.context_names if "rows" in protocol else None
            (held, negatives), cut = read_test(test, self._reading(options), context), None
            if (hashes := contents.hashes()) is not None:
                held = without_seen(held, hashes)
            report["published"] = {}
            protocol = protocol | {"split": "given test file", "part": "test"}
        elif held is None:
            if set(ks) <= set(protocol["k"]):
                return report
            raise GraphrecError(
                "This model was refitted on all rows, so none is left to measure another K on. "
                f"Give {option('test')} with later rows, or train with that {option('k')} or with "
                f"{option('refit', False)}."
            )
        elif protocol["part"] == "validation":
            known = contents.learned

        seed, rate = protocol["split_seed"], protocol.get("training_rate")
        chosen = choose_protocol(known, held, device, negatives or 0, seed, cut, rate)
        chosen.warn_of_overlap()
        rivals = baselines(known, contents.fallback, device)
        report |= chosen.measure(self._scorer, self._past, ks, rivals).figures
        if test is not None:
            lasting = ("split", "part", "sampler", "fingerprint", "seed", "split_seed")
            protocol = {key: protocol[key] for key in lasting}
        report["protocol"] = chosen.facts | protocol
        report["protocol"] |= {"k": ks, "before_refit": False}
        return report | {"seconds": time.perf_counter() - started}

    def predict(self, rows: Any, **options: Any) -> pd.DataFrame:
        """Score new rows with a click model: the rows again, with a probability as `score`.

        Args:
            rows: A path or a DataFrame with the columns that the model was trained on.
            **options: How to read them, such as `encoding`.
        """
        return predict(self._scorer, self._contents.learned, rows, self._reading(options))

    def _reading(self, options: dict[str, Any]) -> DataOptions:
        """Another file has the training file's columns and filters, but may be saved otherwise."""
        saved = ("format", "encoding", "separator", "quotes", "sheet")
        trained = self._contents.report["data_options"]
        inherited = {key: value for key, value in trained.items() if key not in saved}
        return DataOptions(**parse(DataOptions, inherited | options, "data"))

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the run as a folder that stands alone. It appears whole or not at all."""
        write_run(Path(folder), self._contents, self._model.state_dict(), overwrite)
        self._folder = Path(folder)
        if self._contents.report["model"] not in MODELS:
            warn_unless_it_reopens(self._model, self._contents, self._past)


def load(folder: str | Path, *, device: str = "cpu", model: ModelName | None = None) -> Run:
    """Open a saved run. It needs neither the data nor the device that it was trained on.

    A run holds no code, so one of your own layer or head needs that class again as `model`.
    """
    target = pick_device(str(device))
    contents, weights = read_run(Path(folder))
    built = rebuilt(class_of(contents.report, model, folder), contents, weights)
    return Run(built.to(target).eval(), contents, target, Path(folder))
