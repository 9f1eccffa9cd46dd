"""Tracing scores back to the items that a user has: `explain`, and the reasons in a list."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from graphrec.serving.catalogue import Id, UnknownId
from graphrec.serving.item_text import cosines
from graphrec.serving.recommender import Components, Recommender, ScoreSource
from graphrec.serving.users import UserProfile

if TYPE_CHECKING:
    import networkx

_POPULAR_SHARE = 0.1  # of the items that anyone has had
_FEWEST_USERS = 3  # of a popular item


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
    recommender: Recommender, user: UserProfile, item: Id, titles: dict[str, str] | None = None
) -> Explanation:
    """Split the score that the item has in the user's list, if that list has no rules."""
    scoring, ids = recommender.scoring, recommender.catalogue.items
    titles = titles or recommender.titles
    if user.number >= 0:
        user = user._replace(id=recommender.users.ids[user.number])
    elif user.fresh is None:
        raise UnknownId.of("user", user.id, recommender.users.everyone()[0])
    number = recommender.catalogue.find(item)
    row = recommender.scores_for(user)
    if recommender.is_silent(user, row):
        row = recommender.stand_in(user)
    if number in row.unscored:
        raise UnknownId(f"The model has no score for {ids[number]!r} until an update learns it.")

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


def reasons_for(
    recommender: Recommender,
    user: UserProfile,
    items: np.ndarray,
    source: ScoreSource,
    blocked: list[int],
) -> dict[str, np.ndarray]:
    """Make the columns `reason` and `reason_item`: the last below that holds, or blank."""
    scoring, components = recommender.scoring, recommender.components
    reason, reason_item = np.full((2, len(items)), "", object)
    by_model, has_users = source == "model", components.degrees_of(items) > 0

    def trace(name: str, rows: np.ndarray, history: np.ndarray, support: np.ndarray) -> None:
        """Give some rows a reason, with the item of the history that supports each most."""
        support[:, np.isin(history, blocked)] = 0
        if (traced := (support > 0).any(1)).any():
            strongest = history[support[traced].argmax(1)]
            reason[rows[traced]] = name
            reason_item[rows[traced]] = recommender.catalogue.items[strongest]

    segment = () if by_model else recommender.users.segment_of(user.id)
    reason[_stand_out(items, recommender.popular(segment), components)] = "trending"
    if by_model and scoring.trend is not None:
        reason[_stand_out(items, scoring.trend, components)] = "trending"

    if by_model and len(rows := np.flatnonzero(has_users)):
        asked = torch.from_numpy(items[rows]).to(scoring.past.device)
        history, support = (each.cpu().numpy() for each in scoring.support(user, asked))
        trace("because", rows, history, support * components.linked(items[rows], history))

    placed_by_text = (source == "text") | (~has_users & (by_model and not recommender.is_baseline))
    if len(rows := np.flatnonzero(placed_by_text)):
        history = scoring.history(user)
        trace("similar-text", rows, history, cosines(recommender.terms, items[rows], history))

    again = np.isin(items, user.seen)
    reason[again], reason_item[again] = "again", ""
    return {"reason": reason, "reason_item": reason_item}


def _stand_out(items: np.ndarray, popularity: np.ndarray, components: Components) -> np.ndarray:
    """Mark the items that lead in `popularity`: an unknown user's scores, or a trend."""
    had = popularity[np.flatnonzero(components.degrees)].astype(np.float64)
    if not len(had):
        return np.zeros(len(items), bool)
    place = len(had) - math.ceil(len(had) * _POPULAR_SHARE)
    scores = popularity[items]
    leading = scores >= np.partition(had, place)[place]
    # In a long tail of ties, the top tenth alone would take in items that hardly sell.
    return leading & (scores > had.mean()) & (components.degrees_of(items) >= _FEWEST_USERS)
