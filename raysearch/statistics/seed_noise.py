"""The error in a mean over seeds, drawn from a t distribution and paired by seed."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def seed_noise(
    scores: Floats, weights: Floats, seeds: Sequence[int], draws: int, *, whole: bool = False
) -> Floats | float:
    """Draws of that error, from `scores` of seeds × images and each image's weight. 0 for one seed.

    A seed has the same random numbers in every configuration and measure. Whatever luck they share, such as
    one checkpoint that they all continue, therefore cancels in their differences, as in a paired t test.

    Seeds also differ by chance in which images they get right. Resampling images already counts that part
    of their variance, so it is taken out here. It stays in if `whole`, and with two seeds, which agree
    by luck so often that intervals would be too narrow.
    """
    residuals = scores - scores.mean(0)
    deviations = residuals @ weights
    spread = float(deviations @ deviations)
    by_chance = 0.0
    if len(seeds) > 2 and not whole:
        by_chance = float(((residuals - deviations[:, None]) ** 2 @ weights**2).sum())
    if spread <= by_chance:
        return 0.0
    noise: Floats = _multipliers(tuple(seeds), draws) @ deviations * np.sqrt(1 - by_chance / spread)
    return noise


@lru_cache(maxsize=16)
def _multipliers(seeds: tuple[int, ...], draws: int) -> Floats:
    """Draws × seeds. Times the seeds' deviations, they give a t distribution scaled by the standard error."""
    normal = np.stack([np.random.default_rng([1, seed]).standard_normal(draws) for seed in seeds], axis=1)
    # The first rows are the same for any number of seeds, which keeps unequal sets of seeds paired too.
    chi_square = (np.random.default_rng([2, 0]).standard_normal((len(seeds) - 1, draws)) ** 2).sum(0)
    multipliers: Floats = normal / np.sqrt(len(seeds) * chi_square)[:, None]
    return multipliers
