"""Whether a difference between models could be the luck of which users were measured."""

from itertools import combinations

import numpy as np
from scipy.special import stdtr, stdtrit  # scipy.stats takes half a second to import


def interval(values: np.ndarray) -> tuple[float, float] | None:
    """Compute Student's 95% interval for the mean, or None for a single value."""
    if len(values) < 2:
        return None
    half = stdtrit(len(values) - 1, 0.975) * _standard_error(values)
    return float(values.mean() - half), float(values.mean() + half)


def paired_p(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the two-sided p-value of the paired t-test."""
    differences = first - second
    if len(differences) < 2 or not differences.any():
        return 1.0
    if not np.ptp(differences):  # the same lead in every case, where t is infinite
        return 2.0 ** (1 - len(differences))  # the sign test's
    t = differences.mean() / _standard_error(differences)
    return float(2 * stdtr(len(differences) - 1, -abs(t)))


def _standard_error(values: np.ndarray) -> float:
    return values.std(ddof=1) / len(values) ** 0.5


def holm(p_values: list[float]) -> list[float]:
    """Correct p-values by Holm's method, which bounds the chance of any false rejection."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected.tolist()


def against_best(values: list[np.ndarray], best: int) -> list[float | None]:
    """Give each model's corrected p-value against the best one, which itself has None.

    The best was picked by these same values, so any pair could have been the one tested. The
    correction therefore counts all pairs.
    """
    pairs = list(combinations(range(len(values)), 2))
    corrected = holm([paired_p(values[one], values[other]) for one, other in pairs])
    by_pair = dict(zip(pairs, corrected, strict=True))
    return [by_pair.get((min(best, n), max(best, n))) for n in range(len(values))]


def against_one(values: list[np.ndarray], chosen: int) -> list[float | None]:
    """Give each model's corrected p-value against one chosen beforehand, which itself has None."""
    others = values[:chosen] + values[chosen + 1 :]
    corrected: list[float | None] = [*holm([paired_p(each, values[chosen]) for each in others])]
    return [*corrected[:chosen], None, *corrected[chosen:]]
