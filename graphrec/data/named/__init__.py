"""The named data sets: their catalogue, downloads, and the synthetic shop."""
