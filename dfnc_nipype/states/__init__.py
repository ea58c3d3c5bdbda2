"""Recurring states of the frames. Each model is a module, listed in ``kinds``."""
