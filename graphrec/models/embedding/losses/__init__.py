"""The base class `Loss`, and the built-in losses."""
