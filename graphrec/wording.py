"""A report's data and protocol in words."""

import math
from typing import Any

_SPLITS = {
    "last": "each user's last event",
    "last rows": "the file's last rows",
    "time": "a cut in time",
    "random": "a random fifth of each user's items",
    "leave-one-out": "leave-one-out",
    "published": "the published split",
    "given test file": "the given test file",
}

_SIMPLE_LISTS = {
    "popularity": "the most popular items",
    "recent_popularity": "what was popular lately",
    "trending": "what was trending",
    "again": "their own past items",
    "visited": "the items that they had visited",
    "follows": "what usually follows their last item",
}


def data_name(dataset: dict[str, Any]) -> str:
    labels = {"synthetic": " (synthetic)", "differs_from_published": " (not the published files)"}
    return dataset["name"] + "".join(label for key, label in labels.items() if dataset.get(key))


def date_text(instant: str) -> str:
    """Shorten an ISO time to its second, or to its day if it is midnight."""
    return instant[:19].replace("T", " ").removesuffix(" 00:00:00")


def measured_on(protocol: dict[str, Any]) -> str:
    part = _SPLITS[protocol["split"]]
    cut = date_text(protocol.get("cut") or "")
    if protocol["part"] == "validation":
        part = "validation, held out from the training part"
    elif "fractions" in protocol:
        part = "a cut in time" if cut else "a split" if protocol.get("next") else "a random split"
        part += f" into {protocol['fractions']}"
    elif "rows" in protocol and protocol["split"] == "random":
        part = "a random fifth of the rows"
    if protocol.get("folds"):
        part = f"{len(protocol['folds'])} windows of {protocol['horizon']} from {cut}"
    elif cut:
        part += f" at {cut}" if protocol["part"] == "test" else f" from {cut}"
        part += f", for {protocol['horizon']}" if protocol.get("horizon") else ""
    part += ", with repeats" if protocol.get("repeats") else ""
    ways = [f"{protocol['rows']:,} labelled rows"] if "rows" in protocol else []
    if protocol["ranking"] == "sampled":
        ways.append(f"Sampled ranking against {protocol['negatives']} negatives")
    elif protocol["ranking"]:
        ways.append("full ranking" if ways else "Full ranking")
    users = f" for {protocol['users']:,} users" if protocol["ranking"] else ""
    if protocol.get("next"):
        users = f" for each of {protocol['cases']:,} next events of {protocol['users']:,} users"
    if protocol.get("target"):
        users += f", where only {' and '.join(map(repr, protocol['target']))} counts"
    return f"{' and '.join(ways)}{users}, on {part}"


def in_plain_words(
    metrics: dict[str, float], baselines: dict[str, dict[str, float]], protocol: dict[str, Any]
) -> str:
    """Say how often a model's list was right, beside the best of the simple lists."""
    k = protocol["k"][0]
    hit_rate = f"hr@{k}"
    if hit_rate not in metrics:
        return (
            f"Of two held-out rows with different labels, the model scored the 1 higher "
            f"{metrics['auc']:.0%} of the time, against 50% for a guess."
        )
    rates = {name: figures[hit_rate] for name, figures in baselines.items() if hit_rate in figures}
    best = max(rates, key=rates.__getitem__, default=None)
    ours, theirs = _percentages(metrics[hit_rate], rates[best] if best else 0)
    rival = f", against {theirs} for {_SIMPLE_LISTS[best]}" if best else ""
    if protocol["ranking"] == "sampled":
        among = f"among {protocol['negatives']} drawn at random"
        return f"{ours} of users had their held-out item in the top {k} {among}{rival}."
    if protocol.get("next"):
        return f"{ours} of the time, a user's next item was on their list of {k}{rival}."
    if protocol.get("cut"):
        return f"{ours} of returning users went on to choose something on their list of {k}{rival}."
    return f"{ours} of users had a held-out item on their list of {k}{rival}."


def _percentages(one: float, other: float) -> tuple[str, str]:
    """Write two shares, with a decimal if they are small or would look the same without."""
    places = int(max(one, other) < 0.1 or (f"{one:.0%}" == f"{other:.0%}" and one != other))
    return f"{one:.{places}%}", f"{other:.{places}%}"


def amount(value: float) -> str:
    """Write a mean or a difference with at least three digits, and no exponent."""
    digits = math.floor(math.log10(abs(value))) + 1 if value else 3
    return f"{value:,.{min(max(3 - digits, 0), 9)}f}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 row` and `1,200 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
