"""Test-set figures of evaluated models, with intervals and paired differences from the baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.spec.final import BENCHMARK
from raysearch.statistics.bootstrap import Floats, Resamples, draw, interval
from raysearch.statistics.outcomes import read_hits


@dataclass(frozen=True)
class Interval:
    """A value and the ends of its 95% interval. What is not known is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class Estimate:
    own: Interval
    change: Interval
    """The model's value minus the baseline's, on the same images."""
    images: int


def estimate_accuracies(
    measures: Mapping[str, pd.DataFrame],
    models: list[list[str]],
    baseline: int | None,
    classes: NDArray[np.int64] | None = None,
) -> dict[str, list[Estimate]]:
    """For each measure, given as its rows of `outcomes`, one estimate per model.

    A model is the trial ids of its seeds, and `baseline` is a position in `models`.
    """
    draws = draw({name: read_hits(rows, models) for name, rows in measures.items()}, len(models), classes)
    return {name: _estimates(measure, measure.interval(), baseline) for name, measure in draws.items()}


def estimate_mce(outcomes: pd.DataFrame, models: list[list[str]], normalizer: int) -> list[Estimate]:
    """mCE from the corruption rows of `outcomes`. A draw divides by the normalizer's errors in it."""
    names = outcomes["cell"].map(lambda cell: cell.partition("/")[0])
    draws = draw({name: read_hits(outcomes[names == name], models) for name in BENCHMARK}, len(models))
    images = max(measure.images for measure in draws.values())
    errors = 1 - np.stack([measure.estimate for measure in draws.values()])
    drawn = (1 - np.stack([measure.values for measure in draws.values()])).clip(0, 1)
    # A draw can miss all of the normalizer's few errors. Half an error in five severities keeps it finite.
    floor = 0.1 / (max(images, 1) * len(models[normalizer]))
    ratios = drawn / np.maximum(drawn[..., [normalizer]], floor)
    divisor = errors[:, [normalizer]]
    mce = Resamples((errors / np.where(divisor > floor, divisor, np.nan)).mean(0), ratios.mean(0), images)
    return _estimates(mce, interval(mce.values), None)


def _estimates(draws: Resamples, ends: Floats, baseline: int | None) -> list[Estimate]:
    changes = [Interval()] * len(draws.estimate)
    if baseline is not None:
        low, high = interval(draws.values - draws.values[:, [baseline]]).clip(-1, 1)
        changes = list(map(Interval, draws.estimate - draws.estimate[baseline], low, high))
        changes[baseline] = Interval()
    return [
        Estimate(own, change, draws.images)
        for own, change in zip(map(Interval, draws.estimate, *ends), changes, strict=True)
    ]
