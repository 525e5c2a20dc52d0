"""Resampling the images of a split, as a whole or class by class."""

import numpy as np
from numpy.typing import NDArray

BLOCK = 250
"""Draws that are multiplied out at once."""


class Strata:
    """The groups of images that are resampled apart, and how often each draw takes each image.

    With `labels`, a score is the mean over classes and each class is a group. A class of one image cannot
    show how its images vary, so all such classes form one group, which errs on the wide side.
    """

    def __init__(self, labels: NDArray[np.int64], draws: int, stream: int) -> None:
        sizes = np.bincount(labels)[labels]
        self.classes = len(np.unique(labels))
        self.weights: NDArray[np.float64] = 1 / (sizes * self.classes)
        """Each image's share of a score."""
        groups = np.where(sizes == 1, -1, labels)
        self._members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        self._classes_in = [len(np.unique(labels[members])) for members in self._members]
        random = np.random.default_rng(stream)
        self._times = [_times_taken(len(members), draws, random) for members in self._members]

    def times(self) -> NDArray[np.uint8]:
        """Draws × images, for images that form one group."""
        (times,) = self._times
        return times

    def means(self, totals: NDArray[np.float32]) -> NDArray[np.float64]:
        """From whole numbers, rows × images, to each row's score in each draw: rows × draws."""
        means = np.zeros((len(totals), len(self._times[0])))
        for members, classes, times in zip(self._members, self._classes_in, self._times, strict=True):
            rows = totals[:, members]
            for start in range(0, len(times), BLOCK):
                # Sums of whole numbers are exact in float32, so twins tie exactly.
                sums = rows @ times[start : start + BLOCK].astype(np.float32).T
                means[:, start : start + BLOCK] += sums.astype(np.float64) * classes / _taken(len(members))
        return means / self.classes


def _taken(size: int) -> int:
    """Rao and Wu (1988): drawing n − 1 images keeps the variance right in small groups."""
    return max(size - 1, 1)


def _times_taken(size: int, draws: int, random: np.random.Generator) -> NDArray[np.uint8]:
    """Draws × images."""
    times = np.empty((draws, size), np.uint8)
    for block in np.split(times, draws // BLOCK):
        chosen = random.integers(size, size=(BLOCK, _taken(size))) + size * np.arange(BLOCK)[:, None]
        block[:] = np.bincount(chosen.ravel(), minlength=BLOCK * size).reshape(BLOCK, size)
    return times
