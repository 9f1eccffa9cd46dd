"""Tracing a score back to the items that the user has."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrec.serving.catalogue import Id, UnknownId
from graphrec.serving.item_text import cosines
from graphrec.serving.recommender import Recommender
from graphrec.serving.users import UserProfile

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
            `value`, largest first. If there are titles, each also has its `title`.
        remainder: The part that is not traced to an item, such as that of the user's own embedding.
        exact: If true, each contribution is a term of the sum that makes the score. If false, they
            are estimates, because the model is not linear.
        signals: The same score, split among the signals of a model that has several, such as its
            `trend`. They add up to the score too. It is empty for other models.
        title: The title of the scored item, or None if there are no titles.

    Example:
        >>> why = run.explain("u17", "tea-0")
        >>> parts = [each["value"] for each in why.contributions]
        >>> abs(sum(parts) + why.remainder - why.score) < 1e-6
        True
    """

    user: str
    item: str
    score: float
    contributions: list[dict[str, Any]]
    remainder: float
    exact: bool
    signals: dict[str, float] = field(default_factory=dict)
    title: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a dictionary, which is what `explain --json` prints.

        It has `title` only if there are titles.

        Example:
            >>> list(run.explain("u17", "tea-0").to_dict())
            ['user', 'item', 'score', 'contributions', 'remainder', 'exact', 'signals']
        """
        return {name: value for name, value in asdict(self).items() if value is not None}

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


def explain(
    recommender: Recommender, user: UserProfile, item: Id, titles: dict[str, str]
) -> Explanation:
    """Split the score that the item has in the user's list, if that list has no rules."""
    scoring, ids = recommender.scoring, recommender.catalogue.items
    if user.number >= 0:
        user = user._replace(id=recommender.users.ids[user.number])
    elif user.fresh is None:
        raise UnknownId.of("user", user.id, recommender.users.everyone()[0])
    number = recommender.catalogue.find(item)
    row = recommender.scores_for(user)
    if recommender.is_silent(user, row):
        row = recommender.stand_in(user)

    history, exact, signals = scoring.history(user), True, dict[str, float]()
    if row.source == "model":
        history = scoring.query(user).history.of(0).cpu().numpy()
        parts, exact, signals = scoring.reasons(user, number)
        values = parts.tolist()
    elif row.source == "text":
        (likeness,) = cosines(recommender.terms, np.array([number]), history)
        values = (likeness / len(history)).tolist()
    else:
        values = [0.0] * len(history)

    contributions: list[dict[str, Any]] = [
        {"item": source, "value": value} | ({"title": titles.get(source, "")} if titles else {})
        for source, value in zip(ids[history], values, strict=True)
    ]
    contributions.sort(key=lambda each: -each["value"])
    score = float(row.scores[number])
    title = titles.get(ids[number], "") if titles else None
    remainder = score - sum(values)
    return Explanation(user.id, ids[number], score, contributions, remainder, exact, signals, title)
