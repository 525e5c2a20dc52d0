"""A paired bootstrap over images, with seed noise and an allowance for outcomes too rare to be seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.selection.matched import MatchedCells
from raysearch.selection.outcomes import Hits
from raysearch.selection.strata import Clusters, Strata, resampler

Floats = NDArray[np.float64]

DRAWS = 2000
CHUNK = 500
"""Configurations that are resampled at once, which bounds the memory."""
FEW = 10
"""With fewer right or wrong images than this, percentile intervals are too narrow."""
EXCESS_PER_LIFT = 2
"""AP takes the best precision to the right of each point, so noise raises it: few images flatter it, and a
resample lifts it again. In simulations of 20 to 300 images, the first was about twice the second."""


@dataclass(frozen=True)
class Resamples:
    """One measure of several configurations. Those without outcomes are NaN."""

    estimate: Floats
    values: Floats
    """DRAWS × configurations. In one row, all configurations saw the same images and seeds."""
    weights: Floats
    """The share of a score of each unit that is drawn: an image, or a group as if it were one."""
    images: int
    counts_images: bool = True
    """False for mAP. The allowances for rare outcomes hold only where each image is right or wrong."""
    excess: Floats | float = 0.0
    """For mAP: how far each estimate may lie above the score that many more images would give."""

    def interval(self) -> Floats:
        """2 × configurations: the 95% intervals of an accuracy, widened to Wilson's near 0 and 1."""
        low, high = interval(self.values)
        wilson_low, wilson_high = wilson_interval(self.estimate, self._effective_images)
        rarer_share = np.minimum(self.estimate, 1 - self.estimate)
        is_extreme = (rarer_share * self._effective_images < FEW) & self.counts_images
        low = np.where(is_extreme, np.minimum(low, wilson_low), low)
        high = np.where(is_extreme, np.maximum(high, wilson_high), high)
        return np.stack([low - self.excess, high]).clip(0, 1)

    @property
    def _effective_images(self) -> float:
        """Kish's effective size: a mean over uneven classes is as noisy as this many equal images."""
        if not self.images:
            return 1
        return round(1 / float(self.weights @ self.weights), 6)

    def resting_on_few(self) -> list[int]:
        """The configurations whose draws vary less than FEW of the weightiest images would make them."""
        low, high = interval(self.values)
        reach = 2 * 1.96 * np.sqrt(FEW) * self.weights.max(initial=0)
        return [int(position) for position in np.flatnonzero(high - low < reach)]

    def allow_for_unseen(self, positions: Iterable[int]) -> None:
        """Widen these configurations' draws by half an image that goes each way.

        Resampling cannot draw an outcome that the images never showed, so two models that happen to agree
        on all of them would seem certainly equal. This gives their difference the rule of three, ±3/n.
        """
        if not self.counts_images:
            return
        for position in positions:
            # A product of two normals is the difference of two gamma variables of shape ½.
            halves = np.random.default_rng([3, position]).standard_normal((2, DRAWS)).prod(0)
            self.values[:, position] += halves * self.weights.max(initial=0)


def wilson_interval(accuracy: Floats, images: float) -> tuple[Floats, Floats]:
    """The low and high ends of the 95% score interval (Wilson, 1927)."""
    z = 1.96
    middle = accuracy + z**2 / (2 * images)
    reach = z * np.sqrt(np.abs(accuracy * (1 - accuracy)) / images + (z / (2 * images)) ** 2)
    scale = 1 + z**2 / images
    return (middle - reach) / scale, (middle + reach) / scale


def interval(values: Floats) -> Floats:
    """The ends of the central 95% of draws, along the first axis."""
    tail = round(0.025 * len(values))
    if values.ndim > 1 and values.shape[1] > CHUNK:
        return np.hstack([interval(values[:, at : at + CHUNK]) for at in range(0, values.shape[1], CHUNK)])
    return np.sort(values, axis=0)[[tail - 1, -tail]]


def draw(
    measures: Mapping[str, Mapping[int, Hits]],
    configurations: int,
    classes: NDArray[np.int64] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> dict[str, Resamples]:
    """`resample` each measure, and allow for unseen outcomes, so that any two columns can be subtracted."""
    draws = resample(measures, configurations, classes, groups)
    for name, measure in draws.items():
        measure.allow_for_unseen(measures[name])
    return draws


def resample(
    measures: Mapping[str, Mapping[int, Any]],
    configurations: int,
    classes: NDArray[np.int64] | None = None,
    groups: NDArray[np.int64] | None = None,
    *,
    stream: int = 0,
    as_parts: bool = False,
) -> dict[str, Resamples]:
    """Resample each measure's `Hits` or `MatchedCells`, which are keyed by the configuration's position.

    Measures of as many images share their random numbers, also between calls, so their draws can be combined
    row by row. Other images need another `stream`. With `classes`, an accuracy is the mean over classes.
    With `groups`, which has each image's, whole groups are drawn.

    `as_parts` is for measures that will be averaged. Chance can hide the seeds' effect in each of them though
    it shows in their mean, so their seed noise is left whole.
    """
    draws = {}
    resamplers: dict[int, Strata | Clusters] = {}  # By the number of images.
    for name, hits in measures.items():
        estimate = np.full(configurations, np.nan)
        values = np.full((DRAWS, configurations), np.nan, order="F")
        images = max((scored.images for scored in hits.values()), default=0)
        if not images:
            draws[name] = Resamples(estimate, values, np.zeros(0), 0)
            continue
        if images not in resamplers:
            resamplers[images] = resampler(images, classes, groups, DRAWS, stream)
        strata = resamplers[images]
        measure = Resamples(estimate, values, strata.unit_weights, images)
        if any(isinstance(scored, MatchedCells) for scored in hits.values()):
            draws[name] = _from_matches(measure, hits, groups, stream, strata.stretch)
        else:
            _fill(measure, hits, strata, classes, as_parts)
            draws[name] = _on_shown_images(measure, next(iter(hits.values())))
    return draws


def _from_matches(
    draws: Resamples,
    cells: Mapping[int, MatchedCells],
    groups: NDArray[np.int64] | None,
    stream: int,
    stretch: float,
) -> Resamples:
    """Centred on the estimates. The seeds' spread is left whole: none of it can be put down to images."""
    lifts = np.zeros(len(draws.estimate))
    image_groups = () if groups is None else tuple(groups.tolist())
    for position, matches in cells.items():
        scores, values = matches.resampled(DRAWS, stream, image_groups)
        seeds = matches.seeds or range(len(scores))
        noise = seed_noise(scores[:, None], np.ones(1), seeds, DRAWS, whole=True)
        lifts[position] = values.mean() - scores.mean()
        widening = (values - values.mean()) * (stretch - 1)
        draws.estimate[position] = round(float(scores.mean()), 12)
        draws.values[:, position] = values - lifts[position] + widening + noise
    return replace(draws, counts_images=False, excess=EXCESS_PER_LIFT * lifts.clip(0))


def _on_shown_images(draws: Resamples, hits: Hits) -> Resamples:
    """A part of a spread measure, such as one corruption, rests on only some of the split's images."""
    is_shown = hits.chances > 0
    if is_shown.all():
        return draws
    units = max(round(float(is_shown.mean()) * len(draws.weights)), 1)
    weights = np.sort(draws.weights)[-units:]
    return replace(draws, weights=weights / weights.sum(), images=int(is_shown.sum()))


def _fill(
    draws: Resamples,
    hits: Mapping[int, Hits],
    strata: Strata | Clusters,
    classes: NDArray[np.int64] | None,
    as_parts: bool,
) -> None:
    """Write each configuration's estimate and draws into its column."""
    positions = list(hits)
    for start in range(0, len(positions), CHUNK):
        counts = {position: hits[position].evened(classes) for position in positions[start : start + CHUNK]}
        summed_over_seeds = np.stack([by_seed.sum(0, np.float32) for by_seed in counts.values()])
        for position, totals in zip(counts, strata.means(summed_over_seeds), strict=True):
            cells = hits[position].cells
            scores = counts[position] / cells
            seeds = hits[position].seeds or range(len(scores))
            noise = seed_noise(scores, strata.weights, seeds, DRAWS, whole=as_parts)
            # Rounded, or the sum's error could show 80.15% as 80.1 here and as 80.2 in the tables.
            draws.estimate[position] = round(float((scores @ strata.weights).mean()), 12)
            draws.values[:, position] = totals / (cells * len(scores)) + noise


def seed_noise(
    scores: Floats, weights: Floats, seeds: Sequence[int], draws: int, *, whole: bool = False
) -> Floats | float:
    """Draws of the error that the luck of the seeds adds to a mean over them.

    From `scores` of seeds × images and each image's weight. It is 0 for one seed.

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
