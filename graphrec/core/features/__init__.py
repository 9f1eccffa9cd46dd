"""Cells of text, and their encoding as features for any model."""
