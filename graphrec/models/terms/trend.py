"""Moved."""

from graphrec.models.terms import TrendScorer, choose_trend

__all__ = ["TrendScorer", "choose_trend"]
