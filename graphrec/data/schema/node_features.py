"""Moved to `relations`."""

from graphrec.data.schema.relations import features_in, without_node_features

__all__ = ["features_in", "without_node_features"]
