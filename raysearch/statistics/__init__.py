"""Intervals, chances and corruption errors, from which images each model got right."""
