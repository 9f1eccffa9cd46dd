"""Scores for someone new, by least squares on a trained model's item vectors."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.core.query import Query
from graphrec.models.embedding.scorers import VectorScorer

# Both were chosen on ml-latest-small, deskdrop and Beauty, with histories of every length.
_RIDGE = 1.0  # as a multiple of the mean variance of a column of the item vectors
_PRIOR_ITEMS = 8  # a history of this many items counts as much as the prior

_SAMPLED_USERS = 16_384
_ITEMS_IN_A_BLOCK = 65_536
_TINY = 1e-30


class _Statistics(NamedTuple):
    """What every fold-in needs. Users and items with no events are left out, as untrained."""

    mean_item: Tensor
    covariance: Tensor  # of the item vectors
    inverse: Tensor  # of the covariance plus the ridge
    mean_user: Tensor
    usual_spread: Tensor  # the standard deviation of the median user's scores


class LeastSquaresScorer(VectorScorer):
    """Fits someone new's vector so that their scores are near 1 on their items, and 0 elsewhere.

    A few items say little, so the fit is blended with a prior, which lies halfway between the
    similar users and the mean user. The result is put on the scale of a known user's scores,
    because serving blends the two for a user with fresh events.
    """

    def _of_history(self, query: Query, row: int) -> Tensor:
        items, weights = self._evidence(query, row)
        users, offered = self.vectors()
        if not len(items):
            return offered.new_zeros(len(offered))
        known = self._statistics

        fitted = known.inverse @ (weights @ (offered[items] - known.mean_item))
        similar, shares = self._similar_users(items)
        prior = (shares[0] @ users[similar] + known.mean_user) / 2
        trust = len(items) / (len(items) + _PRIOR_ITEMS)
        vector = self._rescaled(prior.lerp(self._rescaled(fitted), trust))

        # The fit says nothing of the mean score, so that is the prior's.
        return offered @ vector + (prior - vector) @ known.mean_item

    def _evidence(self, query: Query, row: int) -> tuple[Tensor, Tensor]:
        """Return the items of a history that the model has learned, and their weights."""
        rows, items = query.history.pairs
        weights = self.model.history_weights(query)
        if weights is None:
            weights = torch.ones(len(items), device=items.device)
        learned = self.model.graph.degree[items + self.model.num_users] > 0
        kept = (rows == row) & learned & (weights > 0)
        return items[kept], weights[kept].to(self.items.dtype)

    def _rescaled(self, vector: Tensor) -> Tensor:
        """Scale a user vector so that its scores spread as the median known user's do."""
        known = self._statistics
        return vector / _spread(vector, known.covariance) * known.usual_spread

    @cached_property
    def _statistics(self) -> _Statistics:
        users, items = self.vectors()
        has_events = self.model.graph.degree > 0
        mean_item, covariance = _moments(items, has_events[len(users) :])

        ridged = covariance.cpu().to(torch.float64, copy=True)
        ridged.diagonal().add_(_RIDGE * ridged.diagonal().mean() + _TINY)
        inverse = torch.linalg.inv(ridged).to(covariance)

        active = has_events[: len(users)].nonzero().flatten()
        sample = users[active[:: 1 + len(active) // _SAMPLED_USERS]]
        usual_spread = _spread(sample, covariance).median()
        return _Statistics(mean_item, covariance, inverse, sample.mean(0), usual_spread)


def _moments(table: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the mean and the covariance of the chosen rows, without copying all of them."""
    rows = chosen.nonzero().flatten()
    mean = chosen.to(table.dtype) @ table / len(rows)
    products = table.new_zeros(len(mean), len(mean))
    for block in rows.split(_ITEMS_IN_A_BLOCK):
        centred = table[block] - mean
        products += centred.T @ centred
    return mean, products / len(rows)


def _spread(users: Tensor, covariance: Tensor) -> Tensor:
    """Compute the standard deviation of each user vector's scores over the items."""
    variance = ((users @ covariance) * users).sum(-1)
    return variance.clamp_min(_TINY).sqrt()
