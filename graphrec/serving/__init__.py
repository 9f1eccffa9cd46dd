"""Answers from a fitted model, with the user's own ids in and out."""
