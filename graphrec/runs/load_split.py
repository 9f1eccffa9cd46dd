"""`graphrec.load_split`: a data set's parts as PyG graphs, with no training."""

from dataclasses import replace
from typing import Any

from torch_geometric.data import HeteroData

from graphrec.core.events import Events
from graphrec.data.dataset import Dataset
from graphrec.data.intake import IntakePolicy
from graphrec.data.loading import load_dataset
from graphrec.data.sources import DataSources
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions

_TAKES = ("weight", "features", "text", "relations")
_OF_SCORING = ("monitor", "sampled_negatives")


def load_split(
    dataset: Any = "demo",
    *,
    test: Any = None,
    valid: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    **options: Any,
) -> tuple[HeteroData, HeteroData | None, HeteroData]:
    """Read and split data as `train` does, and give the parts as graphs for a model of your own.

    All three graphs have the same users and items under the same numbers, and each node type has
    your own `ids`. A user or an item that first appears in a held-out part is a node of `train`
    with no edges. The `("user", "interacts", "item")` edges of each graph are that part's own
    pairs, with their reverse and any `time` and `edge_weight`. A held-out part has no pair of an
    earlier part, unless you pass `repeats=True`. With `target`, those are the target's pairs, and
    each kind has its own edges too. With `next`, so has the order, as in `Run.typed_graph`.

    Args:
        dataset: As for `train`.
        test: Test interactions, instead of a split.
        valid: Validation interactions, likewise.
        user_features: A table with a row for each user. The nodes get it as `features` and `x`.
        item_features: The same for items.
        **options: How to read and split the data, such as `user_col`, `split` or `fractions`.

    Returns:
        `train`, `valid` and `test`. `valid` is None unless you give it, or ask for it with
            `fractions` or `validation_split`.

    Raises:
        UsageError: If an option is wrong, or is about scoring.
        GraphrecError: If the data cannot be read or split.

    Example:
        >>> train, valid, test = graphrec.load_split("demo")
        >>> train["user"].num_nodes == test["user"].num_nodes, valid
        (True, None)
    """
    chosen = DataOptions.parsed(options)
    chosen.check()
    for name in _OF_SCORING:
        if getattr(chosen, name):
            raise UsageError(f"load_split scores nothing, so {option(name)} does not apply.")
    sources = DataSources.of(dataset, test, valid, user_features, item_features)
    sources = sources.unpacked(needs=(), takes=_TAKES)
    data = load_dataset(sources, IntakePolicy(chosen), _TAKES)
    if not len(data.train.users):
        raise UsageError(f"{data.name} has no users and items, so it makes no graph.")

    assert data.test is not None
    train_rows, valid_rows = _without_validation(data, chosen)
    test_rows = _new_pairs(data.test, data.train, chosen)
    if valid_rows is not None:
        valid_rows = _new_pairs(valid_rows, train_rows, chosen)

    everyone = test_rows.numbered_like(data.train)
    users = replace(everyone.users, features=train_rows.users.features)
    items = replace(everyone.items, features=train_rows.items.features)

    def as_graph(rows: Events) -> HeteroData:
        rows = replace(rows.numbered_like(everyone), users=users, items=items)
        return rows.graph(rows.weight).to_hetero(kinds=bool(chosen.target), order=chosen.asks_next)

    valid_graph = None if valid_rows is None else as_graph(replace(valid_rows, relations=None))
    return as_graph(train_rows), valid_graph, as_graph(replace(test_rows, relations=None))


def _without_validation(data: Dataset, options: DataOptions) -> tuple[Events, Events | None]:
    """Divide the training part, if the data or the options give it a validation part."""
    if data.validation is None and not options.validation_split:
        return data.train, None
    split = data.validation_split(options)
    return data.train_before(split, options), data.train.select(split.held)


def _new_pairs(held: Events, known: Events, options: DataOptions) -> Events:
    """Keep the held-out rows that graphrec would score. Guests' baskets are never among them."""
    held = held.select(~held.users.guests[held.user.long()])
    return (held if options.repeats else held.without(known)).compact()
