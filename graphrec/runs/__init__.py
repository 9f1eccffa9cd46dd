"""Runs: training one from start to end, using it in the user's own ids, and storing it."""
