"""Tracing a score back to the items that the user has."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from graphrec.serving.recommender import Id, Recommender

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Explanation:
    """The `contributions`, largest first, and the `remainder` add up to the `score`.

    If `exact`, a contribution is the term that one of the user's edges adds to the score, and the
    remainder is that of the user's own embedding. Otherwise they are approximate attributions.
    """

    user: str
    item: str
    score: float
    contributions: list[dict[str, Any]]  # each has an "item" and a "value"
    remainder: float
    exact: bool

    def to_dict(self) -> dict[str, Any]:
        """What `explain --json` prints."""
        return asdict(self)

    def to_networkx(self) -> "networkx.DiGraph":
        """Paths from the user through each of their items to the scored one.

        Nodes are `("user", id)` and `("item", id)`. Edges into the scored item carry a `weight`,
        and the weights add up to the score.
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


def explain(recommender: Recommender, user: Id, item: Id) -> Explanation:
    user_number, item_number = recommender.find("user", user), recommender.find("item", item)
    history = recommender.past.pairs.row(user_number)
    values, exact = recommender.scorer.contributions(user_number, history, item_number)
    score = recommender.scores(user_number)[item_number].item()
    pairs = zip(recommender.items[history.cpu().numpy()], values.tolist(), strict=True)
    return Explanation(
        user=recommender.users[user_number],
        item=recommender.items[item_number],
        score=score,
        contributions=[
            {"item": i, "value": v} for i, v in sorted(pairs, key=lambda pair: -pair[1])
        ],
        remainder=score - sum(values.tolist()),
        exact=exact,
    )
