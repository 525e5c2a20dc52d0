"""The frequency analyses of the Patch Gaussian and BaSS papers, for one model at a time."""

from raysearch.analysis.base import Finding
from raysearch.analysis.registry import analyze, forward_passes

__all__ = ["Finding", "analyze", "forward_passes"]
