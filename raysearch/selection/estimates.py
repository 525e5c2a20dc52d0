"""Test-set figures of evaluated models, with intervals and paired differences from the baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.selection.bootstrap import FEW, Floats, draw, interval, resample
from raysearch.selection.outcomes import Hits, read_hits
from raysearch.spec.corruptions import BENCHMARK


@dataclass(frozen=True)
class Interval:
    """A value and the ends of its 95% interval. What is not known is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def interval_of(row: Any, column: str) -> Interval:
    """From a row of `configurations`."""
    return Interval(getattr(row, column), getattr(row, f"{column}_low"), getattr(row, f"{column}_high"))


@dataclass(frozen=True)
class Estimate:
    """One model's figure on one measure, and its difference from the baseline's."""

    score: Interval
    change: Interval
    """The model's value minus the baseline's, on the same images."""
    images: int


def estimate_accuracies(
    measures: Mapping[str, pd.DataFrame],
    models: list[list[str]],
    baseline: int | None,
    classes: NDArray[np.int64] | None = None,
    seeds: Mapping[str, int] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> dict[str, list[Estimate]]:
    """For each measure, given as its rows of `outcomes`, one estimate per model.

    A model is the trial ids of its seeds, and `baseline` is a position in `models`.
    """
    hits = {name: read_hits(rows, models, seeds) for name, rows in measures.items()}
    estimates = {}
    for name, draws in draw(hits, len(models), classes, groups).items():
        own = map(Interval, draws.estimate, *draws.interval())
        changes = _changes(draws.estimate, draws.values, baseline, limit=1)
        estimates[name] = [Estimate(*pair, draws.images) for pair in zip(own, changes, strict=True)]
    return estimates


def estimate_mce(
    outcomes: pd.DataFrame,
    models: list[list[str]],
    normalizer: int,
    baseline: int | None = None,
    seeds: Mapping[str, int] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> list[Estimate]:
    """mCE from the corruption rows of `outcomes`. See `mce_of_hits`."""
    names = outcomes["cell"].map(lambda cell: cell.partition("/")[0])
    hits = {name: read_hits(outcomes[names == name], models, seeds) for name in BENCHMARK}
    return mce_of_hits(hits, len(models), normalizer, baseline, groups)


def mce_of_hits(
    hits: Mapping[str, Mapping[int, Hits]],
    models: int,
    normalizer: int,
    baseline: int | None = None,
    groups: NDArray[np.int64] | None = None,
) -> list[Estimate]:
    """Each model's mCE, from its hits under each corruption.

    Dividing anew in each draw would explode wherever seed noise takes a divisor near 0. So the draws move
    the logarithm of the mCE along its tangent, which is the delta method. That fails for a divisor that is
    itself mostly noise, so there is no interval if the normalizer got hardly any image of a corruption wrong.
    """
    draws = list(resample(hits, models, groups=groups, as_parts=True).values())
    for measure, own in zip(draws, hits.values(), strict=True):
        measure.allow_for_unseen(position for position in own if _images_wrong(own[position]) < 2 * FEW)
    errors = 1 - np.stack([own.estimate for own in draws])[:, None]  # Corruptions × 1 × models.
    moves = np.stack([own.estimate - own.values for own in draws])
    divisors = np.where(errors[..., [normalizer]] > 1e-12, errors[..., [normalizer]], np.nan)
    ce = errors / divisors
    mce = ce.mean(0)[0]
    moved = ((moves - ce * moves[..., [normalizer]]) / divisors).mean(0)
    if any(_images_wrong(own.get(normalizer)) < FEW for own in hits.values()):
        moved[:] = np.nan
    ends = mce * np.exp(interval(moved / np.where(mce > 1e-12, mce, np.nan)))
    changes = _changes(mce, mce + moved, baseline, limit=math.inf)
    pairs = zip(map(Interval, mce, *ends), changes, strict=True)
    images = max((each.images for own in hits.values() for each in own.values()), default=0)
    return [Estimate(*pair, images) for pair in pairs]


def _images_wrong(hits: Hits | None) -> int:
    """How many images were missed at some severity, by some seed."""
    return int((hits.counts < hits.chances).any(0).sum()) if hits else 0


def _changes(estimate: Floats, values: Floats, baseline: int | None, limit: float) -> list[Interval]:
    if baseline is None:
        return [Interval()] * len(estimate)
    low, high = interval(values - values[:, [baseline]]).clip(-limit, limit)
    changes = list(map(Interval, estimate - estimate[baseline], low, high))
    changes[baseline] = Interval()
    return changes
