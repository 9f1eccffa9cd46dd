"""`auto`: many cheap signals, ranked by a small model that learns from the log's own past."""
