"""A paired bootstrap over images, with seed noise from a t distribution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.selection.outcomes import Hits
from raysearch.selection.rule import Floats

DRAWS = 2000
BLOCK = 250
"""Draws held in memory at once, as a count per image."""


@dataclass(frozen=True)
class Draws:
    """One measure of several configurations. Those without outcomes are NaN."""

    estimate: Floats
    values: Floats
    """DRAWS × configurations. In a row, all configurations saw the same images."""
    images: int


def draw(hits: dict[int, Hits], configurations: int, classes: NDArray[np.int64] | None = None) -> Draws:
    """Resample a measure. With `classes` it is the mean over classes, and each is resampled on its own.

    Measures of the same images get the same random numbers, so that their draws can be combined.
    """
    estimate, values = np.full(configurations, np.nan), np.full((DRAWS, configurations), np.nan)
    if not hits:
        return Draws(estimate, values, 0)
    totals = np.stack([own.counts.sum(0) for own in hits.values()], axis=1, dtype=np.float32)
    images = len(totals)
    classes = np.zeros(images, np.int64) if classes is None else classes[:images]
    strata = [np.flatnonzero(classes == label) for label in np.unique(classes)]
    weights = 1 / (np.bincount(classes)[classes] * len(strata))
    resampled = _resample(totals, strata)
    for column, (position, own) in enumerate(hits.items()):
        per_seed = own.counts @ weights / own.cells
        estimate[position] = per_seed.mean()
        values[:, position] = resampled[:, column] / (own.cells * len(per_seed))
        if len(per_seed) > 1:
            values[:, position] += _seed_noise(per_seed, position)
    return Draws(estimate, values, images)


def _resample(totals: NDArray[np.float32], strata: list[NDArray[np.intp]]) -> Floats:
    """DRAWS × columns: the mean over strata of each column's mean over resampled images (rows)."""
    random = np.random.default_rng(0)
    means = np.zeros((DRAWS, totals.shape[1]))
    for stratum in strata:
        size, rows = len(stratum), totals[stratum]
        taken = max(size - 1, 1)  # Rao and Wu (1988): n − 1 images keep the variance right in small classes.
        for block in np.split(means, DRAWS // BLOCK):
            chosen = random.integers(size, size=(BLOCK, taken)) + size * np.arange(BLOCK)[:, None]
            times = np.bincount(chosen.ravel(), minlength=BLOCK * size).reshape(BLOCK, size)
            # Sums of whole numbers are exact in float32, so twins tie exactly.
            block += (times.astype(np.float32) @ rows).astype(np.float64) / taken
    return means / len(strata)


def _seed_noise(per_seed: Floats, position: int) -> Floats:
    random, seeds = np.random.default_rng([1, position]), len(per_seed)
    normal = random.standard_normal((DRAWS, seeds)) @ (per_seed - per_seed.mean())
    return normal / np.sqrt(seeds * random.chisquare(seeds - 1, DRAWS))


def interval(values: Floats) -> Floats:
    """The low and high ends of the central 95% of draws, along the first axis."""
    return np.quantile(values, [0.025, 0.975], axis=0)


def accuracy_interval(draws: Draws) -> Floats:
    return interval(draws.values).clip(0, 1)
