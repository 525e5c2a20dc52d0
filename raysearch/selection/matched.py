"""Resampling a detector's matches. mAP is no mean over images, so each draw is summed anew."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.matches import Floats, RecordedMatches
from raysearch.selection.strata import resampler
from raysearch.store.matches import StoredMatches, Sums
from raysearch.store.seals import checksum

MANY_OBJECTS = 5000
SUMMED_DRAWS = 250
"""With so many objects the draws follow a normal distribution. Its spread is found from this many draws about
as exactly as the ends of an interval are from 2,000."""


@dataclass(frozen=True)
class MatchedCells:
    """One measure of one configuration, as `Hits` is for a classifier."""

    cells: list[list[bytes | StoredMatches]]
    """Seeds × cells, as the `outcomes` table holds them."""
    images: int
    seeds: tuple[int, ...] = ()
    subtracted: "MatchedCells | None" = None

    def minus(self, other: "MatchedCells") -> "MatchedCells":
        return replace(self, subtracted=other)

    def resampled(self, draws: int, stream: int, groups: tuple[int, ...] = ()) -> tuple[Floats, Floats]:
        """Each seed's score, and the mean over seeds in each draw."""
        by_seed = [[RecordedMatches(self.images, _stored(cell)) for cell in cells] for cells in self.cells]
        scores = np.array([np.mean([cell.mean() for cell in cells]) for cells in by_seed])
        values = np.mean([_drawn(cell, draws, stream, groups) for cells in by_seed for cell in cells], axis=0)
        if self.subtracted:
            other_scores, other_values = self.subtracted.resampled(draws, stream, groups)
            return scores - other_scores, values - other_values
        return scores, values


def _stored(cell: bytes | StoredMatches) -> StoredMatches:
    return _held(cell) if isinstance(cell, bytes) else cell


@lru_cache(maxsize=512)
def _held(cell: bytes) -> StoredMatches:
    """Of a table that was read whole. A report asks for one cell several times."""
    return StoredMatches(checksum(cell), lambda: cell, Sums())


def _drawn(cell: RecordedMatches, draws: int, stream: int, groups: tuple[int, ...]) -> Floats:
    """The mAP of each draw. Models that saw the same images get the same draws."""
    objects = cell.class_table[:, 1].sum()
    summed = SUMMED_DRAWS if objects >= MANY_OBJECTS else draws
    values: Floats = cell.stored.sums.get(
        ["draws", cell.stored.checksum, summed, stream, groups],
        lambda: cell.load().weighted(_times(cell.images, summed, stream, groups)),
    )
    values = np.where(np.isnan(values), cell.mean(), values)  # A draw may miss every object.
    if summed != draws:
        values = values.mean() + _mixtures(draws, summed) @ (values - values.mean())
    return values


@lru_cache(maxsize=2)
def _times(images: int, draws: int, stream: int, groups: tuple[int, ...]) -> NDArray[np.uint8]:
    return resampler(images, None, np.array(groups) if groups else None, draws, stream).times()


@lru_cache(maxsize=1)
def _mixtures(draws: int, summed: int) -> Floats:
    """Draws × summed draws. Mixed by these, the draws of any cells keep their variances and covariances."""
    normal = np.random.default_rng([4, 0]).standard_normal((draws, summed))
    orthonormal, _ = np.linalg.qr(normal - normal.mean(0))
    mixtures: Floats = orthonormal * np.sqrt(draws / (summed - 1))
    return mixtures
