"""From tables, matrices and graphs to events."""
