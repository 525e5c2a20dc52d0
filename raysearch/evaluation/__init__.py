"""Measuring trained models. `kinds` has each evaluation, and loads torch only to measure."""

from raysearch.moved import moved_names

__all__ = ["Bench", "Materials"]
__getattr__ = moved_names(
    __name__,
    Bench=("raysearch.deprecated.bench:Bench", "raysearch.execution.worker.Worker"),
    Materials=("raysearch.deprecated.bench:Materials", "raysearch.evaluation.context.RunContext"),
)
