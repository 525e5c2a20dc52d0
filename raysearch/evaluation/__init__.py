"""Measuring trained models, without Ray."""

from raysearch.evaluation.bench import Bench, Materials

__all__ = ["Bench", "Materials"]
