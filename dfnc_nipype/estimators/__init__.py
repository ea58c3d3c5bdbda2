"""Estimators for use from Python, over the same code as the workflow."""
