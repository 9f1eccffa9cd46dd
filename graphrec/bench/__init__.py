"""Comparing models: suites, their reports, and tuning."""
