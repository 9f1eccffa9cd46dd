"""The features of an item that are the same for every user."""

import torch
from torch import Tensor

from graphrec.core.clock import Clock, decay
from graphrec.core.events import Events
from graphrec.models.solved.visited import conversion_rates
from graphrec.ops.sparse import pointers

TRENDING = "trending, 1/2"  # the variant that stands for all

# Half-lives, in periods of the log's clock.
_OF_EVENTS = {"1/128": 1 / 128, "1/32": 1 / 32, "1/8": 1 / 8, "1/2": 1 / 2, "2": 2.0}
_OF_NEW_BUYERS = {"1/16": 1 / 16, "1/2": 1 / 2}


def log_share(counts: Tensor, total: Tensor | None = None) -> Tensor:
    """Spread shares of a `total`, by default their sum, from one in a million upwards."""
    total = counts.sum() if total is None else total
    return (counts / total.clamp_min(1e-30) * 1e5 + 0.1).log().float()


def _trend(items: Tensor, ages: Tensor, half_life: float, size: int) -> Tensor:
    return log_share(items.bincount(decay(ages.double(), half_life), size))


def of_demand(events: Events, clock: Clock | None, ages: Tensor | None) -> dict[str, Tensor]:
    """Say how much each item is had: ever, and lately if the events have `ages`."""
    graph, item, size = events.graph(), events.item.long(), len(events.items)
    buyers = graph.item_degrees().float()
    purchases = item.bincount(minlength=size).float()
    features = {
        "popularity": log_share(buyers),
        "repeat rate": ((purchases + 2) / (buyers + 2)).log(),
    }
    if ages is None:
        return features
    for name, half_life in _OF_EVENTS.items():
        features[f"trending, {name}"] = _trend(item, ages, half_life, size)
    if clock is None or graph.time is None:
        return features

    pair_ages = clock.ages(graph.time)
    for name, half_life in _OF_NEW_BUYERS.items():
        features[f"trending, new buyers {name}"] = _trend(
            graph.pairs[1], pair_ages, half_life, size
        )
    for name, reduce in (("first event", "amax"), ("last event", "amin")):
        age = torch.zeros(size).scatter_reduce_(0, item, ages, reduce, include_self=False)
        features[f"item's age, {name}"] = (100 * age).log1p()
    return features


def of_order(events: Events) -> dict[str, Tensor]:
    """Say where in users' histories each item tends to come."""
    order, size = events.order(), len(events.items)
    user, item = events.user[order].long(), events.item[order].long()
    starts = pointers(user, len(events.users))
    place, length = torch.arange(len(order)) - starts[user], starts.diff()[user]
    counts = item.bincount(minlength=size)

    def mean(values: Tensor, prior: float) -> Tensor:
        return ((item.bincount(values.float(), size) + 3 * prior) / (counts + 3)).float()

    return {
        "item's place, mean": mean((place + 0.5) / length, 0.5),
        "item's place, first": mean(place == 0, 1 / 6).log(),
        "item's place, last": mean(place == length - 1, 1 / 6).log(),
    }


def of_kinds(events: Events, kinds: list[str], clock: Clock | None) -> dict[str, Tensor]:
    """Say how much each item draws events of other kinds, and how often a target goes with them."""
    features = {"conversion": conversion_rates(events).log()}
    if clock:  # targets are few, so the other kinds show a trend much sooner
        item, ages = events.item.long(), clock.ages(events.columns["time"])
        for name, half_life in _OF_EVENTS.items():
            features[f"trending, all kinds {name}"] = _trend(
                item, ages, half_life, len(events.items)
            )
    targets = events.graph().by_user()
    for kind in kinds:
        graph = events.all_kinds.select(events.of_kinds({kind})).graph()
        converts, users = targets.contains(*graph.pairs).float(), graph.item_degrees()
        converted = graph.item.bincount(converts, len(users)).float()
        features[f"{kind} popularity"] = log_share(users.float())
        prior = (converts.sum() + 1) / (len(converts) + 2)
        features[f"conversion, {kind}"] = ((converted + 10 * prior) / (users + 10)).log()
    return features
