"""Resampling the images of a split, as a whole, class by class or group by group."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

BLOCK = 250
"""Draws that are multiplied out at once."""


class Strata:
    """The sets of images that are resampled apart, and how often each draw takes each image.

    With `labels`, a score is the mean over classes and each class is a set. A class of one image cannot
    show how its images vary, so all such classes form one set, which errs on the wide side.
    """

    def __init__(self, labels: NDArray[np.int64], draws: int, stream: int) -> None:
        sizes = np.bincount(labels)[labels]
        self.classes = len(np.unique(labels))
        self.weights: NDArray[np.float64] = 1 / (sizes * self.classes)
        """Each image's share of a score."""
        self.unit_weights = self.weights
        self.stretch = 1.0
        groups = np.where(sizes == 1, -1, labels)
        self._members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        self._classes_in = [len(np.unique(labels[members])) for members in self._members]
        random = np.random.default_rng(stream)
        self._times = [_times_taken(len(members), draws, random) for members in self._members]

    def times(self) -> NDArray[np.uint8]:
        """Draws × images."""
        times = np.empty((len(self._times[0]), len(self.weights)), np.uint8)
        for members, set_times in zip(self._members, self._times, strict=True):
            times[:, members] = set_times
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


class Clusters:
    """As `Strata`, for images that come in groups, such as a patient's. Each draw takes whole groups."""

    def __init__(self, labels: NDArray[np.int64], groups: NDArray[np.int64], draws: int, stream: int) -> None:
        _, self._classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        _, first, self._groups = np.unique(groups, return_index=True, return_inverse=True)
        self.weights: NDArray[np.float64] = 1 / (sizes[self._classes] * len(sizes))
        self.unit_weights = _even_shares(self._groups, self._classes)
        # Groups are drawn class by class, unless some hold several classes.
        is_pure = (self._classes[first][self._groups] == self._classes).all()
        strata = self._classes[first] if is_pure else np.zeros(len(first), np.int64)
        self._times = Strata(strata, draws, stream).times()
        # Percentiles of a few groups are too narrow by the ratio of Student's t to the normal distribution.
        effective = 1 / float((np.bincount(self._groups, self.weights) ** 2).sum())
        self.stretch = float(stdtrit(max(effective - 1, 1), 0.975)) / 1.96

    def times(self) -> NDArray[np.uint8]:
        """Draws × images."""
        return self._times[:, self._groups]

    def means(self, totals: NDArray[np.float32]) -> NDArray[np.float64]:
        """Rows × draws. A class that a draw misses counts with its score on all the images."""
        means = np.zeros((len(totals), len(self._times)))
        classes = int(self._classes.max()) + 1
        for label in range(classes):
            members = np.flatnonzero(self._classes == label)
            rows = totals[:, members]
            estimate = rows.mean(1, np.float64, keepdims=True)
            for start in range(0, len(self._times), BLOCK):
                times = self._times[start : start + BLOCK, self._groups[members]].astype(np.float32)
                taken = times.sum(1, np.float64)
                moved = (rows @ times.T - estimate * taken) / np.maximum(taken, 1)
                means[:, start : start + BLOCK] += estimate + moved * self.stretch
        return means / classes


def _even_shares(groups: NDArray[np.intp], classes: NDArray[np.intp]) -> NDArray[np.float64]:
    """Each group's share of a score, had it one image of each of its classes.

    The chance that an outcome goes unseen depends on how many groups there are, and not on their sizes.
    """
    pair_groups, pair_classes = np.unique([groups, classes], axis=1)
    groups_in_class = np.bincount(pair_classes)
    shares = 1 / (groups_in_class[pair_classes] * len(groups_in_class))
    return np.bincount(pair_groups, shares).astype(np.float64)


def resampler(
    images: int, classes: NDArray[np.int64] | None, groups: NDArray[np.int64] | None, draws: int, stream: int
) -> Strata | Clusters:
    """For the first `images` of a split with these classes and groups. None stands for none."""
    labels = np.zeros(images, np.int64) if classes is None else classes[:images]
    if groups is None or len(np.unique(groups[:images])) == images:
        return Strata(labels, draws, stream)
    return Clusters(labels, groups[:images], draws, stream)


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
