"""A detector's measures in the paired bootstrap. mAP is no mean over images, so each draw is summed anew."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from raysearch.statistics.matches import Floats, Matches
from raysearch.statistics.strata import resampler


@dataclass(frozen=True)
class MatchedCells:
    """One measure of one configuration, as `Hits` is for a classifier."""

    cells: list[list[bytes]]
    """Seeds × cells, as the `outcomes` table holds them."""
    images: int
    seeds: tuple[int, ...] = ()
    subtracted: "MatchedCells | None" = None

    def minus(self, other: "MatchedCells") -> "MatchedCells":
        return replace(self, subtracted=other)

    def resampled(self, draws: int, stream: int, groups: tuple[int, ...] = ()) -> tuple[Floats, Floats]:
        """Each seed's score, and the mean over seeds in each draw."""
        _times(self.images, draws, stream, groups)  # Once, and not in every thread.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            seeds = [
                list(pool.map(lambda cell: _scores(cell, draws, stream, groups), own)) for own in self.cells
            ]
        means = np.mean(seeds, axis=1)
        scores, values = means[:, 0], means[:, 1:].mean(0)
        if self.subtracted:
            other_scores, other_values = self.subtracted.resampled(draws, stream, groups)
            return scores - other_scores, values - other_values
        return scores, values


@lru_cache(maxsize=2)
def _times(images: int, draws: int, stream: int, groups: tuple[int, ...]) -> NDArray[np.uint8]:
    return resampler(images, None, np.array(groups) if groups else None, draws, stream).times()


@lru_cache(maxsize=512)
def _scores(cell: bytes, draws: int, stream: int, groups: tuple[int, ...]) -> Floats:
    """The mAP, and then that of each draw. A report asks for one cell several times."""
    matches = Matches.from_bytes(cell)
    own, drawn = matches.mean(), matches.weighted(_times(matches.images, draws, stream, groups))
    return np.concatenate([[own], np.where(np.isnan(drawn), own, drawn)])  # A draw may miss every object.
