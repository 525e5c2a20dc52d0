"""A paired bootstrap over images, with seed noise from a t distribution."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.statistics.outcomes import Hits

Floats = NDArray[np.float64]

DRAWS = 2000
BLOCK = 250
"""Draws held in memory at once, as a count per image."""
FEW = 10
"""With fewer right or wrong images than this, percentile intervals are too narrow."""


@dataclass(frozen=True)
class Resamples:
    """One measure of several configurations. Those without outcomes are NaN."""

    estimate: Floats
    values: Floats
    """DRAWS × configurations. In one row, all configurations saw the same images."""
    images: int

    def interval(self) -> Floats:
        """2 × configurations: the 95% intervals of an accuracy, widened to Wilson's near 0 and 1."""
        low, high = interval(self.values)
        p, n, z = self.estimate, max(self.images, 1), 1.96
        middle, reach = p + z**2 / (2 * n), z * np.sqrt(np.abs(p * (1 - p)) / n + (z / (2 * n)) ** 2)
        extreme = np.minimum(p, 1 - p) * n < FEW
        low = np.where(extreme, np.minimum(low, (middle - reach) / (1 + z**2 / n)), low)
        high = np.where(extreme, np.maximum(high, (middle + reach) / (1 + z**2 / n)), high)
        return np.stack([low, high]).clip(0, 1)


def interval(values: Floats) -> Floats:
    """The ends of the central 95% of draws, along the first axis."""
    tail = round(0.025 * len(values))
    return np.sort(values, axis=0)[[tail - 1, -tail]]


def draw(
    measures: Mapping[str, Mapping[int, Hits]], configurations: int, classes: NDArray[np.int64] | None = None
) -> dict[str, Resamples]:
    """Resample each measure's hits, which are keyed by the configuration's position.

    Measures of the same images share their random numbers, so their draws can be combined row by row.
    With `classes`, an accuracy is the mean over classes, and each class is resampled on its own.
    """
    draws = {
        name: Resamples(
            np.full(configurations, np.nan),
            np.full((DRAWS, configurations), np.nan, order="F"),
            max((own.counts.shape[1] for own in hits.values()), default=0),
        )
        for name, hits in measures.items()
    }
    for images in {measure.images for measure in draws.values()} - {0}:
        columns = [
            (draws[name], position, own)
            for name, hits in measures.items()
            if draws[name].images == images
            for position, own in hits.items()
        ]
        labels = np.zeros(images, np.int64) if classes is None else classes[:images]
        strata = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        weights = 1 / (np.bincount(labels)[labels] * len(strata))
        resampled = _resample(np.stack([own.counts.sum(0, np.float32) for *_, own in columns]), strata)
        for (measure, position, own), totals in zip(columns, resampled, strict=True):
            scores = own.counts / own.cells
            measure.estimate[position] = (scores @ weights).mean()
            noise = _seed_noise(scores, weights, position)
            measure.values[:, position] = totals / (own.cells * len(scores)) + noise
    return draws


def _resample(totals: NDArray[np.float32], strata: list[NDArray[np.intp]]) -> Floats:
    """From rows × images to rows × DRAWS: the mean over strata of the mean over resampled images."""
    random = np.random.default_rng(0)
    means = np.zeros((len(totals), DRAWS))
    for stratum in strata:
        size, rows = len(stratum), totals[:, stratum]
        taken = max(size - 1, 1)  # Rao and Wu (1988): n − 1 images keep the variance right in small classes.
        for block in np.split(means, DRAWS // BLOCK, axis=1):
            chosen = random.integers(size, size=(BLOCK, taken)) + size * np.arange(BLOCK)[:, None]
            times = np.bincount(chosen.ravel(), minlength=BLOCK * size).reshape(BLOCK, size)
            # Sums of whole numbers are exact in float32, so twins tie exactly.
            block += (rows @ times.astype(np.float32).T).astype(np.float64) / taken
    return means / len(strata)


def _seed_noise(scores: Floats, weights: Floats, position: int) -> Floats | float:
    """Draws of the error in a mean over seeds, from `scores` of seeds × images. 0 for one seed.

    Seeds also differ by chance in which images they get right. Resampling images already counts that part
    of their variance, so it is taken out here.
    """
    seeds = len(scores)
    residuals = scores - scores.mean(0)
    deviations = residuals @ weights
    spread = float(deviations @ deviations)
    by_chance = float(((residuals - deviations[:, None]) ** 2 @ weights**2).sum())
    if spread <= by_chance:
        return 0.0
    # Mixing the deviations with normal weights, the same for every measure, keeps measures correlated.
    random = np.random.default_rng([1, position])
    normal = random.standard_normal((DRAWS, seeds)) @ deviations * np.sqrt(1 - by_chance / spread)
    noise: Floats = normal / np.sqrt(seeds * random.chisquare(seeds - 1, DRAWS))
    return noise
