"""Models that are counted or solved, and need no trainer."""
