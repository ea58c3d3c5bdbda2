"""Tests of a contrast, the test against surrogates, and checks of the states."""
