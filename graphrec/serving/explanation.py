"""Tracing a score back to the items that the user has."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrec.serving.catalogue import Id
from graphrec.serving.recommender import Recommender
from graphrec.serving.scoring import Asker

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Explanation:
    """An item's score for a user, split among the items that the user has. See `Run.explain`.

    Attributes:
        user: The user's id.
        item: The id of the item that was scored.
        score: The model's score. The contributions and the remainder add up to it.
        contributions: For each of the user's items, its id as `item` and its part of the score as
            `value`, largest first.
        remainder: The part that is not traced to an item, such as that of the user's own embedding.
        exact: If true, each contribution is a term of the sum that makes the score. If false, they
            are estimates, because the model is not linear.
        signals: The same score, split among the signals of a model that has several, such as its
            `trend`. They add up to the score too. It is empty for other models.

    Example:
        >>> why = run.explain("u17", "tea-0")
        >>> parts = [each["value"] for each in why.contributions]
        >>> abs(sum(parts) + why.remainder - why.score) < 1e-6
        True
    """

    user: str
    item: str
    score: float
    contributions: list[dict[str, Any]]  # each has an "item" and a "value"
    remainder: float
    exact: bool
    signals: dict[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a dictionary, which is what `explain --json` prints.

        Example:
            >>> list(run.explain("u17", "tea-0").to_dict())
            ['user', 'item', 'score', 'contributions', 'remainder', 'exact', 'signals']
        """
        return asdict(self)

    def to_networkx(self) -> "networkx.DiGraph":
        """Build a graph of the paths from the user, through each of their items, to the scored one.

        Returns:
            A directed graph whose nodes are `("user", id)` and `("item", id)`. Each edge into the
                scored item has a contribution as its `weight`, and the one straight from the user
                has the remainder, so those weights add up to the score.

        Example:
            >>> paths = run.explain("u17", "tea-0").to_networkx()
            >>> paths.has_edge(("user", "u17"), ("item", "tea-0"))
            True
        """
        import networkx

        user, target = ("user", self.user), ("item", self.item)
        graph = networkx.DiGraph(score=self.score, exact=self.exact)
        graph.add_edge(user, target, weight=self.remainder)
        for contribution in self.contributions:
            source = ("item", contribution["item"])
            graph.add_edge(user, source)
            graph.add_edge(source, target, weight=contribution["value"])
        return graph


def explain(recommender: Recommender, asker: Asker, item: Id) -> Explanation:
    catalogue, scoring = recommender.catalogue, recommender.scoring
    user = asker.name if asker.fresh else catalogue.users[catalogue.find("user", asker.name)]
    number, row = catalogue.find("item", item), recommender.row_for(asker)
    score, history = float(row.scores[number]), scoring.history(asker)
    if row.source == "text":
        cosines = recommender.text.between(scoring.scorer, np.array([number]), history)
        values, exact, signals = cosines[0] / len(history), True, dict[str, float]()
    elif row.source == "fallback":
        values, exact, signals = np.zeros(len(history)), True, {}
    else:
        parts, exact, signals = scoring.reasons(asker, number)
        values, history = parts.cpu().numpy(), scoring.query(asker).history.of(0).cpu().numpy()
    pairs = zip(catalogue.items[history], values.tolist(), strict=True)
    return Explanation(
        user=user,
        item=catalogue.items[number],
        score=score,
        contributions=[
            {"item": i, "value": v} for i, v in sorted(pairs, key=lambda pair: -pair[1])
        ],
        remainder=score - sum(values.tolist()),
        exact=exact,
        signals=signals,
    )
