"""A trained model with all that it needs to answer in the user's own ids."""

import logging
import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from graphrec.core.features.values import id_text
from graphrec.core.graph import Graph
from graphrec.core.ids import is_among
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.report import Report
from graphrec.core.scorer import Scorer
from graphrec.data.erasures import Erasures
from graphrec.data.read.source_kinds import options_like
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.evaluation.protocol import cutoffs
from graphrec.files import sole_writer
from graphrec.models.registry import MODELS, ModelName
from graphrec.ops.machine import pick_device
from graphrec.runs.learned_rows import marked
from graphrec.runs.measuring import SplitFrames, measure_again, no_longer_has, split_frames
from graphrec.runs.opening import class_of, rebuilt, vectors_to_store, warn_unless_it_reopens
from graphrec.runs.posts import erasures_at
from graphrec.serving.batches import recommendations, similar_items
from graphrec.serving.builder import ListBuilder
from graphrec.serving.catalogue import Id, IdsLike
from graphrec.serving.explanation import Explanation, explain
from graphrec.serving.export import EXPORTED, export_vectors
from graphrec.serving.prediction import predict
from graphrec.serving.recommender import Recommender
from graphrec.serving.request import ListRequest
from graphrec.settings.data import DataOptions, options_taken_by
from graphrec.settings.fields import parse
from graphrec.store.contents import Contents
from graphrec.store.folder import StoredRun, read_run, require_free, write_run
from graphrec.store.links import copy_links, links_with_default
from graphrec.store.record import FILES
from graphrec.store.run_record import RunRecord

logger = logging.getLogger(__name__)


class Run:
    """A trained model, with its figures and all that it needs to answer in your own ids.

    Get one from `graphrec.train` or `graphrec.load`, and not from the constructor. Ids are text.
    A number finds the id that is written the same, so `7` finds `"7"`.

    Example:
        >>> run = graphrec.train("pop", "demo")
        >>> len(run.recommend("u17", k=5))
        5
    """

    def __init__(
        self,
        model: Model,
        contents: Contents,
        device: torch.device,
        folder: Path | None = None,
        home: Path | None = None,
    ) -> None:
        learned, all_kinds = contents.learned, model.reads_all_kinds(contents.seen)
        self._past = HistoryIndex(learned, device, contents.cut, contents.tie_order, all_kinds)
        self._model, self._contents, self._folder = model, contents, folder
        self._home = home or folder  # the folder that says where its event stores are

    def __repr__(self) -> str:
        record = self._contents.record
        name, value = next(iter(self.metrics.items()))
        return f"<Run of {record.model} on {record.dataset.name}: {name} {value:.4f}>"

    @property
    def metrics(self) -> dict[str, float]:
        """The figures on the held-out part, by name.

        Example:
            >>> 0 < run.metrics["recall@20"] < 1
            True
        """
        return dict(self._contents.record.metrics)

    @property
    def report(self) -> Report:
        """The settings, data, protocol, figures and baselines, as `train --json` prints them.

        Example:
            >>> run.report["model"], run.report["protocol"]["ranking"]
            ('lightgcn', 'full')
        """
        return self._report_of(self._contents.record)

    def _report_of(self, record: RunRecord) -> Report:
        return record.to_report() | {"run": self._folder and str(self._folder)}

    @property
    def curve(self) -> pd.DataFrame:
        """The learning curve: a row for each epoch of the first fit, with its `epoch` and `loss`.

        Epochs that were checked on validation have those figures too. It is empty for a model
        that has no epochs, such as `ease`.

        Example:
            >>> run.curve["epoch"].tolist()
            [1]
        """
        return pd.DataFrame(self._contents.curve)

    @property
    def model(self) -> torch.nn.Module:
        """The fitted model, which is a PyTorch module.

        Example:
            >>> run.model.embedding.shape  # (users + items, dim)
            torch.Size([2400, 64])
        """
        return self._model

    @cached_property
    def graph(self) -> HeteroData:
        """The graph that the model learned from, with the node types `user` and `item`.

        Each node type has `ids`, which gives your own id of each node, and any `features`. The
        edges have any `time`, and as `edge_weight` any weights that the model gave them.

        Example:
            >>> run.graph.edge_types
            [('user', 'interacts', 'item'), ('item', 'rev_interacts', 'user')]
        """
        return self._graph.to_hetero()

    @cached_property
    def typed_graph(self) -> HeteroData:
        """`graph`, with an edge type for each kind of event, and one for the order of events.

        A kind has `("user", KIND, "item")` and `("item", "rev_KIND", "user")`. The edges
        `("item", "next", "item")` go to the items that a user had next, and their `edge_weight`
        counts how often.

        Example:
            >>> run.typed_graph.edge_types[-1]
            ('item', 'next', 'item')
        """
        return self._graph.to_hetero(kinds=True, order=True)

    @property
    def _graph(self) -> Graph:
        learned = self._contents.learned
        if learned.weighs_evidence:  # the model's own graph has the other kinds too
            return learned.graph(learned.weight)
        return self._model.training_graph(self._model.learned_of(learned))

    @cached_property
    def _scorer(self) -> Scorer:
        return self._model.frozen()

    @cached_property
    def _recommender(self) -> Recommender:
        if not len(self._contents.seen.items):
            raise GraphrecError("This run's data has no users and items. Use predict instead.")
        recommender = Recommender(self._scorer, self._contents, self._past)
        given = self._contents.given
        if given and given.items is not None and "text" in self._model.needs | self._model.accepts:
            # A model that was fitted at a cut lacks the items that were listed after it.
            later = given.items[~is_among(given.items.index, self._contents.seen.items.text)]
            recommender = recommender.with_items(later) if len(later) else recommender
        return recommender

    def recommend(self, users: IdsLike | None = None, k: int = 20, **options: Any) -> pd.DataFrame:
        """List the best items for some users, for all, or for someone new.

        Args:
            users: One id or several; by default all users. An unknown user gets what is trending,
                in their segment if the run has their features.
            k: The length of each list. It is shorter if too few items are left.
            **options: Any of the following.

        Keyword Args:
            offset (int): Skip so many items, for a later page. Ranks go on counting.
            anonymous (bool): Give the list of a visitor with no id and no history, whose `user` is
                `"(anonymous)"`.
            history (ids): Items that were just had, such as a basket, with the latest last.
                They add to those of one user, as target events. Without a user they are someone
                new's, whose `user` is then `"(history)"`.
                Unknown items are left out, with a warning. If the log links a person's items to no
                other, their list goes by the items' text, or without such text is the fallback.
            allow (ids | path): Recommend only these items: ids, or the path of a file of them.
            block (ids | path): Never recommend these items.
            block_pairs (path | DataFrame): A table of users and items, such as earlier lists. No
                user gets an item that it pairs them with.
            include_seen (bool): Also recommend items that the user already has. By default only a
                run that was trained with `repeats` does.
            max_seen (int): Recommend up to this many of those, whatever `include_seen` says.
            items (path | DataFrame): The table that conditions and `max_per` look at. By default it
                is the run's item features.
            where (str | list): Conditions that an item must all meet, such as `"stock>0"`.
            max_per (dict): The most items that share a value of a column, as `{"brand": 2}`.
            boost (dict): Divide the ranks of the items that meet a condition, as
                `{"margin>10": 2}`. A factor below 1 demotes them.
            pin (dict): Put items at ranks, as `{"mug-7": 1}`, unless another rule bars them.
            at_least (dict): Keep places for the items that meet a condition, as `{"new=yes": 2}`.
            reasons (bool): Add the columns `reason` (`because`, `again`, `trending`,
                `similar-text`, or blank if none holds) and `reason_item`, the user's item that it
                rests on. With `titles`, `reason_title`.
            titles (path | DataFrame | dict | bool): The items' titles, which add a `title` column.
                `True` takes those of the run's item table.
            title_col (str): The column of that table which has the titles, by its name or its
                position from 1. Without `titles`, it names a column of the run's item table.
            encoding (str): That of the files that these options name.

        Returns:
            The columns `user`, `rank` (from 1), `item`, `score` and `fallback`, with the users in
                the order given. `fallback` is true where popular items stand in for the model's.
                Scores order one user's items, and cannot be compared between users. With
                `max_seen`, or a run that was trained with `repeats`, the rows end with `seen`:
                whether the user already has the item.

        Raises:
            UsageError: If `history` comes with several users, `k` is below 1, or a rule is faulty.
            GraphrecError: If a file cannot be read, `allow` or `titles` has no known item, or the
                run's data has no users and items.

        Example:
            >>> run.recommend(["u17", "nobody"], k=2)[["user", "rank", "fallback"]]
                 user  rank  fallback
            0     u17     1     False
            1     u17     2     False
            2  nobody     1      True
            3  nobody     2      True
        """
        lists = _whole(self.iter_recommendations(users, k, **options))
        return marked(lists, self._past.events)

    def iter_recommendations(
        self, users: IdsLike | None = None, k: int = 20, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Give the rows of `recommend` a block of users at a time, for results too large to hold.

        Args:
            users: One id or several; by default all users.
            k: The length of each list.
            **options: The other keywords of `recommend`.

        Returns:
            DataFrames of about 100,000 rows at most. A user's list is never divided between two.

        Raises:
            GraphrecError: As `recommend` does, at the call and not at the first block.

        Example:
            >>> sum(len(block) for block in run.iter_recommendations(k=2))  # 1,500 users
            3000
        """
        request = ListRequest.checked({"k": k, **options}, "recommend")
        return recommendations(ListBuilder(self._recommender, request), users)

    def similar(
        self, item: Id | None = None, k: int = 20, *, all_items: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Find the items that are most like one item, or like each.

        Args:
            item: An id from the training data or its item table. It is left out of the result.
            k: The most rows to return for an item.
            all_items: Instead of `item`, give a list for every item.
            **options: As for `recommend`: `offset`, `allow`, `block`, `items`, `where`, `max_per`,
                `boost`, `pin`, `at_least`, `titles`, `title_col` and `encoding`.

        Returns:
            The columns `rank` (from 1), `item` and `score`, best first. With `all_items` they
                follow a column `source`, the item whose list it is. An item that the log links to
                no other gets those that are described like it. If there are none, it gets no rows,
                and a warning says so.

        Raises:
            UsageError: Unless exactly one of `item` and `all_items` is given.
            GraphrecError: If the item is unknown, or the model relates no items, as with `pop`.

        Example:
            >>> run.similar("tea-0", k=3)["rank"].tolist()
            [1, 2, 3]
        """
        return _whole(self.iter_similar(item, k, all_items=all_items, **options))

    def iter_similar(
        self, item: Id | None = None, k: int = 20, *, all_items: bool = False, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """Give the rows of `similar` a block of items at a time. It takes the same arguments.

        Example:
            >>> sum(len(block) for block in run.iter_similar(k=2, all_items=True))  # 900 items
            1800
        """
        require_bools(all_items=all_items)
        if (item is None) != bool(all_items):
            raise UsageError(f"Give exactly one: {option('item')} or {option('all_items', True)}.")
        request = ListRequest.checked({"k": k, **options}, "similar")
        return similar_items(ListBuilder(self._recommender, request), item)

    def explain(self, user: Id, item: Id, **options: Any) -> Explanation:
        """Split an item's score for a user among the items that the user already has.

        Args:
            user: The id of a user from the training data.
            item: The id of an item from the training data. It need not be a recommended one.
            **options: `titles`, `title_col` and `encoding`, as for `recommend`. They give each item
                a `title`. By default the titles are those of the run's item table, if it has any.

        Returns:
            The score, and what each of the user's items adds to it.

        Raises:
            GraphrecError: If an id is unknown, or the model's scores cannot be traced to a user's
                items, as with `pop` or `mf`.

        Example:
            >>> why = run.explain("u17", "tea-0")
            >>> why.exact, list(why.contributions[0])
            (True, ['item', 'value'])
        """
        recommender = self._recommender
        titles = ListBuilder(recommender, ListRequest.checked(options, "explain")).titles
        return explain(recommender, recommender.profile(id_text(user)), item, titles)

    def export(
        self, folder: str | Path, *, overwrite: bool = False, index: bool = True
    ) -> dict[str, Any]:
        """Write the user and item vectors whose inner product is the score, for a search index.

        The files are `user_vectors.npy` and `item_vectors.npy`, with a float32 row for each id in
        `user_ids.json` and `item_ids.json`; `export.json`; and, if Faiss is installed, the index
        `items.faiss`.

        Args:
            folder: Where to write. It is made if need be, and other files in it stay.
            overwrite: Replace an export that is already there.
            index: If false, build no Faiss index. The vectors are always written first.

        Returns:
            What `export.json` holds: the numbers of `users` and `items`, the vectors' width `dim`,
                the `metric`, and the `index` with its measured recall, or None without Faiss.

        Raises:
            GraphrecError: If the model has no such vectors, as with `ease` or `mlp`, or the folder
                has another writer, or holds an export and `overwrite` is false.

        Example:
            >>> summary = run.export("vectors")
            >>> summary["items"], summary["dim"]
            (900, 64)
        """
        require_bools(overwrite=overwrite, index=index)
        self._require_no_input_among([Path(folder, name) for name in EXPORTED], ["metric"])
        _ = self._recommender  # which refuses a run without users and items
        return export_vectors(self._scorer, self._past, Path(folder), overwrite, index)

    def evaluate(
        self, test: Any = None, k: int | Iterable[int] | None = None, **options: Any
    ) -> Report:
        """Measure the model again, on its own held-out part or on other interactions.

        Interactions that the model has seen are never scored. A model that was refitted on all
        rows has no held-out part left, so without `test` it repeats its figures from before the
        refit.

        Args:
            test: The interactions to score: a path, a DataFrame, a SciPy matrix or a `HeteroData`.
            k: The list lengths to measure at, as in `recall@20`; by default those of training.
            **options: How to read `test`, such as `user_col` or `encoding`. Columns and filters
                are by default those of the training data.

        Returns:
            A dictionary like `report`, with these `metrics`, `baselines` and `protocol`.

        Raises:
            UsageError: If `options` are given without `test`.
            GraphrecError: If `test` cannot be read or has nothing to score, or a refitted model is
                asked for a new `k` without `test`.

        Example:
            >>> figures = run.evaluate(k=[5, 10])["metrics"]
            >>> figures["recall@5"] <= figures["recall@10"]
            True
        """
        started, contents = time.perf_counter(), self._contents
        ks, given = self._checked_test(test, k, options)
        if not given and contents.held_out is None and {*ks} <= {*contents.record.protocol.k}:
            return self.report
        record, _ = measure_again(contents, self._scorer, self._past, ks, given)
        return self._report_of(record.replace(seconds=time.perf_counter() - started))

    def per_user(
        self, test: Any = None, k: int | Iterable[int] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Give the figures of each scored user, for tests and plots of your own.

        It takes the arguments of `evaluate`, and a metric's mean over the rows is its figure there.
        Under `next`, that mean is weighted by the column `cases`.

        Returns:
            The columns `user`, each metric such as `recall@20`, and the user's numbers of
                `training_items` and `held_out_items`.

        Raises:
            GraphrecError: As `evaluate` does; if the data has no users; or, without `test`, if
                the run has been updated.

        Example:
            >>> users = run.per_user()
            >>> len(users) == run.report["protocol"]["users"]
            True
        """
        contents, (ks, given) = self._contents, self._checked_test(test, k, options)
        measured = contents.record.protocol.k
        found = None if given or not {*ks} <= {*measured} else contents.per_user
        if found is None and contents.record.protocol.ranking:
            if not given and contents.held_out is None and contents.per_user is None:
                raise GraphrecError(f"This run {no_longer_has('the figures of its users')}")
            _, found = measure_again(contents, self._scorer, self._past, ks, given)
        if found is None:
            raise GraphrecError("No user was ranked for, so there are no figures by user.")
        unasked = tuple(f"@{each}" for each in measured if each not in ks)
        return found[[name for name in found if not name.endswith(unasked)]].reset_index()

    def split(self) -> SplitFrames:
        """Give the rows behind the run's figures, to train another library on the same.

        `graphrec.score` then measures its lists as the run was measured.

        Returns:
            Three DataFrames: `train`, which the measured model learned from; `valid`, which it
                neither learned from nor could recommend, and which is often empty; and `test`. Each
                has `user` and `item` as text, and any `time`, `weight`, `label` and context.
                With a `target`, they have all kinds of event, and name each row's as `event`.

        Raises:
            GraphrecError: If the run has been updated.

        Example:
            >>> train, valid, test = run.split()
            >>> list(train), len(valid)
            (['user', 'item'], 0)
        """
        return split_frames(self._contents)

    def _checked_test(
        self, test: Any, k: int | Iterable[int] | None, options: dict[str, Any]
    ) -> tuple[list[int], tuple[Any, DataOptions] | None]:
        """Check the arguments of `evaluate`. Return the lengths, and any test with its options."""
        ks = self._contents.record.protocol.k if k is None else cutoffs(k)
        if test is None:
            if parse(DataOptions, options, "data"):
                raise UsageError(
                    f"{option(min(options))} says how to read {option('test')}, so give that too."
                )
            return ks, None
        reading = self._reading(test, options, "evaluate")
        if "rating_col" in options and reading.min_rating == -math.inf and not reading.labelled:
            message = (
                "Unless they are 1 and 0, the ratings are not used. To drop low ones, pass %s."
            )
            logger.warning(message, option("min_rating"))
        return ks, (test, reading)

    def predict(self, rows: Any, **options: Any) -> pd.DataFrame:
        """Score given rows: pairs of a user and an item, or a click model's rows.

        A click model (`lr`, `fm`, `wide-deep` or `deepfm`) gives the probability of the label 1,
        and scores blank and unseen values as unknown. Any other gives the score of `recommend`,
        or NaN for an unknown id. Either warns of them.

        Args:
            rows: A path or a DataFrame with the columns that the model was trained on. It needs
                no label, time or weight.
            **options: How to read the rows, such as `encoding`.

        Returns:
            The same rows in the same order, as text, with a column `score`.

        Raises:
            GraphrecError: If a column is missing, or a row is malformed.

        Example:
            >>> log = pd.DataFrame({"user": list("abcde") * 20, "item": list("wxyz") * 25})
            >>> log["clicked"] = log["item"] == "x"
            >>> clicks = graphrec.train("lr", log, label_col="clicked", epochs=1)
            >>> list(clicks.predict(pd.DataFrame({"user": ["a"], "item": ["x"]})))
            ['user', 'item', 'score']
        """
        reading, with_fresh_events = self._reading(rows, options, "predict"), None
        if self._contents.record.protocol.next and self._recommender.users.have_unlearned_rows:
            with_fresh_events = self._recommender.scores_one_by_one
        return predict(self._scorer, self._past, rows, reading, with_fresh_events)

    def _reading(self, source: Any, options: dict[str, Any], command: str) -> DataOptions:
        """Combine the caller's options for reading a source with those of the training."""
        idle = options_taken_by("train").keys() - options_taken_by(command).keys()
        for name in sorted(idle & options.keys()):
            logger.warning("%s does nothing here, and is ignored.", option(name))
        used = {name: value for name, value in options.items() if name not in idle}
        return options_like(self._contents.record.data_options, source, used)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the run as a folder that `graphrec.load` opens. It appears whole or not at all.

        The folder holds your ids and interactions, so guard it as you do the log.

        Args:
            folder: A new or an empty folder.
            overwrite: Replace a run that is already there. No other folder is ever replaced.

        Raises:
            GraphrecError: If the folder holds a run and `overwrite` is false, holds other files,
                cannot be written or has another writer; if a weight is not finite; or if this run
                was interrupted and would replace a finished one.

        Example:
            >>> run.save("runs/demo")
            >>> graphrec.load("runs/demo").report["model"]
            'lightgcn'
        """
        require_bools(overwrite=overwrite)
        self._require_no_input_among([Path(folder, name) for name in FILES])
        with sole_writer(target := Path(folder)):
            require_free(target, overwrite)
            for place in filter(None, {target, self._home}):
                self._keep_erasures(erasures_at(place), place)
            stores = links_with_default(self._home) if self._home and self._home.is_dir() else []
            self._write(target, overwrite)
            copy_links(stores, target)

    def _keep_erasures(self, erasures: Erasures, folder: Path) -> None:
        """Take on a folder's erasures, and refuse to save a user there who was forgotten."""
        contents, new = self._contents, erasures - self._contents.erasures
        parts = (contents.log.rows, contents.held_out)
        if any(part is not None and new.cover(part).any() for part in parts):
            raise GraphrecError(
                f"This run holds a user who was forgotten in {folder}. Load that run again, or "
                f"train with that folder as {option('out')}, which leaves the user out."
            )
        self._contents = replace(contents, erasures=contents.erasures | new) if new else contents

    def _require_no_input_among(self, outputs: list[Path], marks: Collection[str] = ()) -> None:
        self._contents.provenance.protect(outputs, self._contents.record.dataset.name, marks)

    def _stored(self) -> StoredRun:
        built_in = self._contents.record.model in MODELS
        vectors = vectors_to_store(self._model, self._contents.seen) if built_in else None
        return StoredRun(self._contents, self._model.state_dict(), vectors)

    def _write(
        self,
        folder: Path,
        overwrite: bool,
        previous: StoredRun | None = None,
        keep_previous: bool = False,
    ) -> None:
        write_run(folder, self._stored(), overwrite, previous, keep_previous)
        self._folder = self._home = folder
        if self._contents.record.model not in MODELS:
            warn_unless_it_reopens(self._model, self._contents, self._past)


def _whole(blocks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *others = blocks
    return pd.concat([first, *others], ignore_index=True) if others else first


def load(folder: str | Path, *, device: str = "cpu", model: ModelName | None = None) -> Run:
    """Open a saved run. It needs neither the data nor the device that it was trained on.

    Args:
        folder: A folder that `Run.save` or `train` wrote, in this release or an earlier one.
        device: Where to score: `cpu`, `cuda`, `cuda:N` or `auto`.
        model: For a run of your own model, layer or head, that class or its `file.py:Class`. It is
            needed because a run holds no code.

    Returns:
        The run, which answers as it did when it was saved.

    Raises:
        UsageError: If the device cannot be used here.
        GraphrecError: If the folder is no run, is damaged or is in a newer format, or if `model`
            is missing or does not fit the run.

    Example:
        >>> run.save("runs/demo")
        >>> graphrec.load("runs/demo").metrics == run.metrics
        True
    """
    run = open_run(Path(folder), pick_device(str(device)), model)
    if run._contents.record.training.interrupted:
        logger.warning(
            "%s was interrupted, so its model is only partly trained. To finish it, repeat its "
            "training with %s.",
            *(folder, option("resume", True)),
        )
    return run


def open_run(folder: Path, device: torch.device, model: ModelName | None) -> Run:
    contents, weights, _ = read_run(folder)
    built = rebuilt(class_of(contents.record, model, folder), contents, weights)
    return Run(built.to(device).eval(), contents, device, folder)
