"""The Z rule, and how sure its picks are."""

from raysearch.selection.chances import configurations
from raysearch.selection.rule import select

__all__ = ["configurations", "select"]
