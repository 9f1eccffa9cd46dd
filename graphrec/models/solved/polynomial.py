"""Moved."""

from graphrec.models.solved.graph_filter import in_powers

__all__ = ["in_powers"]
