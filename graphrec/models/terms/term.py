"""Moved."""

from graphrec.models.terms import TermScorer

__all__ = ["TermScorer"]
