"""Moved to `raysearch.statistics.bootstrap`."""

from raysearch.moved import moved_module

__getattr__ = moved_module(__name__, "raysearch.statistics.bootstrap", "DRAWS", "draw", "interval")
