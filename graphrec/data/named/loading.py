"""Loading the named data sets, each with its one fixed split."""

import logging
import math
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from graphrec.core.events import Events
from graphrec.data import splits
from graphrec.data.dataset import Dataset
from graphrec.data.intake import IntakePolicy
from graphrec.data.named.catalogue import Entry
from graphrec.data.named.download import is_published, local_file, read_pairs
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.data.own_log import load_own
from graphrec.data.read.lists import read_negative_file
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.log import read_log
from graphrec.data.side_data import SideData
from graphrec.data.sources import DataSources
from graphrec.errors import UsageError, option
from graphrec.progress import OnProgress
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_DEMO_PURCHASES = 36_000
_HARMLESS_OPTIONS = {"encoding", "categorical_cols", "listed_col", "monitor", "validation_split"}


def load_named(
    entry: Entry,
    options: DataOptions,
    takes: Collection[str],
    open_test: bool,
    progress: OnProgress,
) -> Dataset:
    """Load a named data set, downloading it if need be. `open_test` includes its test part."""
    clicks = "label" in takes
    fixed = DataOptions(split=entry.split if options.split else "")
    changed = {key for key, value in asdict(options).items() if value != getattr(fixed, key)}
    allowed = {"positive_from", "min_rating", "fractions"} if "ratings" in entry.files else set()
    if refused := changed - allowed - _HARMLESS_OPTIONS:
        raise UsageError(
            f"{entry.name} has one fixed split, so {option(min(refused))} does not "
            "apply. Pass a file's path to use it."
        )
    if not entry.files:
        shop = synthetic_shop(entry.users, entry.items, _DEMO_PURCHASES)
        held = splits.AtRandom()(shop, seed=0).held
        train, test = shop.select(~held).compact(), shop.select(held)
        sizes = _sizes(train, test)
        return Dataset(entry.name, entry.split, train, test, facts={"synthetic": True} | sizes)

    roles = [role for role in entry.files if open_test or role not in ("test", "negatives")]
    paths = {role: local_file(entry, role, progress) for role in roles}
    pairs: dict[str, Events] = {}
    if "ratings" in paths:
        data = _load_ratings(entry, paths, options, takes)
    elif entry.format == "libfm":
        data = _load_libfm(entry, paths, clicks)
    else:
        pairs = {
            role: read_pairs(entry, paths[role]) for role in ("train", "test") if role in paths
        }
        data = Dataset(entry.name, entry.split, pairs["train"], pairs.get("test"))
    if "negatives" in entry.files:
        negatives = read_negative_file(paths["negatives"], fixed)[1] if open_test else None
        data = replace(data, sampled=splits.USUAL_NEGATIVES, negatives=negatives)

    differing = [p.name for r, p in paths.items() if not is_published(entry, r, p, pairs.get(r))]
    if differing:
        logger.warning(
            "In %s, %s differs from the published file, so results may not compare with published "
            "figures. Delete it to download it again.",
            entry.folder,
            " and ".join(differing),
        )
    facts: dict[str, Any] = {"differs_from_published": bool(differing)}
    facts |= _sizes(data.train, data.test)
    published = {} if differing or changed & allowed else entry.published_figures()
    return replace(data, published=published, facts=facts)


def _sizes(train: Events, test: Events | None) -> dict[str, Any]:
    """Count the users, items and interactions of both parts together, as the papers do."""
    if test is None:
        return {}
    return {
        "users": len(train.users.append(test.users)),
        "items": len(train.items.append(test.items)),
        "interactions": train.shape.rows + test.shape.rows,
        "train_interactions": train.shape.rows,
        "test_interactions": test.shape.rows,
    }


def _load_ratings(
    entry: Entry, paths: dict[str, Path], options: DataOptions, takes: Collection[str]
) -> Dataset:
    options = replace(options, split="random", user_col="1", item_col="2", time_col="4")
    if options.labelled or options.min_rating > -math.inf:
        options = replace(options, rating_col="3")
    data = load_own(DataSources(paths["ratings"]), IntakePolicy(options), takes)
    # A ranking model gets none unasked, so that its figures compare with published ones.
    features = {
        side: read_features(paths[side], side, "latin-1", names=entry.files[side]["columns"])
        for side in (("user", "item") if "features" in takes and "text" not in takes else ())
    }
    train = SideData(options, features.get("user"), features.get("item")).describe(data.train)
    return replace(data, name=entry.name, whole=None, timeline=None, train=train)


def _load_libfm(entry: Entry, paths: dict[str, Path], clicks: bool) -> Dataset:
    columns = {"user_col": "field 1", "item_col": "field 2"}
    options = DataOptions.parsed({"format": "libfm"} | columns)
    parts = {role: read_log(path, options, clicks=True).rows for role, path in paths.items()}
    both, test = parts["train"].append(parts["validation"]), parts.get("test")
    train = Events.from_frame(both.frame(), label=both.label)  # numbered in sorted order
    if not clicks:
        train, test = _positives(train), test and _positives(test)
        return Dataset(entry.name, entry.split, train, test, options=columns)
    validation = torch.arange(len(train)) >= len(parts["train"])
    return Dataset(entry.name, entry.split, train, test, validation=validation, options=columns)


def _positives(events: Events) -> Events:
    return replace(events.select(events.positive), label=None, context=None).compact()
