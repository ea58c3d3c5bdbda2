"""Timings and comparisons with peers. ``python -m benchmarks`` runs them and rewrites the tables in docs/."""
