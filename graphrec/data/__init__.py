"""Readers, ids, splits, the graph, and the catalogue of named data sets."""
