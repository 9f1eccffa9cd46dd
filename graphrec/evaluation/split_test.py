"""The difference between two groups of users, with the user as the unit."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Totals(NamedTuple):
    """For each user of a group, their part of a figure's numerator and of its denominator.

    A hit rate is hits over lists. A mean for each user has denominators of 1.
    """

    numerators: np.ndarray
    denominators: np.ndarray

    @property
    def ratio(self) -> float:
        return float(self.numerators.sum() / self.denominators.sum())

    @property
    def residuals(self) -> np.ndarray:
        """Each user's pull on the ratio, by the delta method. Their mean errs as the ratio does."""
        return (self.numerators - self.ratio * self.denominators) / self.denominators.mean()


class Difference(NamedTuple):
    estimate: float | None
    interval: tuple[float, float] | None

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, and otherwise 0."""
        low, high = self.interval or (0, 0)
        return int(low > 0) - int(high < 0)


def difference(a: Totals, b: Totals) -> Difference:
    """Estimate a − b, with the 95% score interval for a variance that grows with the mean.

    For groups of one size that is Student's interval. Welch's would trust a small group's own
    variance, which is far too low whenever it has by chance none of the few big spenders.
    """
    size_a, size_b = len(a.numerators), len(b.numerators)
    if min(size_a, size_b) < 2:
        return Difference(a.ratio - b.ratio if size_a and size_b else None, None)
    estimate, size = a.ratio - b.ratio, size_a + size_b
    pooled = (np.square(a.residuals).sum() + np.square(b.residuals).sum()) / (size - 2)
    both = Totals(*map(np.concatenate, zip(a, b, strict=True)))
    level = Totals(np.abs(both.numerators), both.denominators).ratio

    # If the true difference is d, the estimate has the variance `at_zero + slope * d`.
    at_zero = pooled * (1 / size_a + 1 / size_b)
    slope = pooled / level * (1 / size_a - 1 / size_b) if level else 0
    # The interval has each d with (estimate − d)² ≤ t² times that variance.
    t = stdtrit(size - 2, 0.975)
    shift = t**2 * slope / 2
    half = np.sqrt(t**2 * max(at_zero + slope * estimate, 0) + shift**2)
    return Difference(estimate, (float(estimate + shift - half), float(estimate + shift + half)))
