"""The types that all other packages share."""
