"""Moved."""

from graphrec.models.terms import ColdScorer

__all__ = ["ColdScorer"]
