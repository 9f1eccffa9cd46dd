"""Typed settings and presets. Nothing here imports torch."""
