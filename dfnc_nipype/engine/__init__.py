"""Keeping OUTPUT safe: what is stale, what is replaced when, and who may work on it."""
