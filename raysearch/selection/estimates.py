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
        scores = map(Interval, draws.estimate, *draws.interval())
        changes = _changes(draws.estimate, draws.values, baseline, limit=1)
        estimates[name] = [
            Estimate(score, change, draws.images) for score, change in zip(scores, changes, strict=True)
        ]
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
    draws = resample(hits, models, groups=groups, as_parts=True)
    for corruption, by_model in hits.items():
        seldom_wrong = [position for position in by_model if _images_wrong(by_model[position]) < 2 * FEW]
        draws[corruption].allow_for_unseen(seldom_wrong)

    # The arrays are corruptions × draws × models, with one draw for an estimate.
    errors = 1 - np.stack([measure.estimate for measure in draws.values()])[:, None]
    error_moves = np.stack([measure.estimate - measure.values for measure in draws.values()])
    divisors = _above_zero(errors[..., [normalizer]])
    ce = errors / divisors
    mce = ce.mean(0)[0]
    mce_moves = ((error_moves - ce * error_moves[..., [normalizer]]) / divisors).mean(0)
    if any(_images_wrong(by_model.get(normalizer)) < FEW for by_model in hits.values()):
        mce_moves[:] = np.nan

    lows, highs = mce * np.exp(interval(mce_moves / _above_zero(mce)))
    scores = map(Interval, mce, lows, highs)
    changes = _changes(mce, mce + mce_moves, baseline, limit=math.inf)
    images = max((scored.images for by_model in hits.values() for scored in by_model.values()), default=0)
    return [Estimate(score, change, images) for score, change in zip(scores, changes, strict=True)]


def _above_zero(values: Floats) -> Floats:
    """To divide by: NaN in place of 0."""
    return np.where(values > 1e-12, values, np.nan)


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
