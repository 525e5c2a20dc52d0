"""Moved to `raysearch.statistics.outcomes`."""

from raysearch.moved import moved_module

__getattr__ = moved_module(__name__, "raysearch.statistics.outcomes", "Hits", "read_classes", "read_hits")
