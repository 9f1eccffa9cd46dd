"""The models that read each user's events in order."""
