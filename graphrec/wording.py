"""A report's data and protocol in words."""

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


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 row` and `1,200 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
