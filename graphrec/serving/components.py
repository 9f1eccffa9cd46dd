"""Which items the log links to each other, through the users who have had them."""

from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from graphrec.core.graph import Graph


class Components:
    """The connected components of the graph that a model learned from.

    No collaborative evidence passes between two components, so what a model says across them is
    zero or noise. An item that came after the run is a component of its own.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.degrees = graph.item_degrees().numpy()  # the number of each item's users
        self._had_items = int((self.degrees > 0).sum())

    def isolates(self, items: np.ndarray) -> bool:
        """Tell whether these distinct items are cut off from all others that anyone has had."""
        learned = items[items < len(self.degrees)]
        reached = self._sizes[np.unique(self._of_items[learned])].sum()
        others_exist = (self.degrees[learned] > 0).sum() < self._had_items
        return bool(reached == len(learned) and others_exist)

    @cached_property
    def isolated_users(self) -> np.ndarray:
        """Mark the users for whose items `isolates` holds."""
        degrees = self.graph.user_degrees().numpy()
        reached = self._sizes[self._of_nodes[len(self.degrees) :]]
        return (reached == degrees) & (degrees < self._had_items)

    def linked(self, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Mark the pairs of one of k `items` and one of m `others` that are linked: (k, m)."""
        size = len(self.degrees)
        mine, theirs = (self._of_items.take(each, mode="clip") for each in (items, others))
        return np.equal.outer(mine, theirs) & np.outer(items < size, others < size)

    def degrees_of(self, items: np.ndarray) -> np.ndarray:
        """Count each item's users."""
        return np.where(items < len(self.degrees), self.degrees.take(items, mode="clip"), 0)

    @cached_property
    def _of_nodes(self) -> np.ndarray:
        """The component of each item, and then of each user."""
        items, nodes = len(self.degrees), len(self.degrees) + len(self.graph.users)
        starts = np.pad(self.graph.rowptr.numpy(), (items, 0))
        edges = np.ones(len(self.graph)), self.graph.item.numpy(), starts
        return connected_components(scipy.sparse.csr_matrix(edges, (nodes, nodes)), False)[1]

    @property
    def _of_items(self) -> np.ndarray:
        return self._of_nodes[: len(self.degrees)]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The number of items in each component."""
        return np.bincount(self._of_items, minlength=self._of_nodes.max() + 1)
