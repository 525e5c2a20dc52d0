"""Fixed, stratified orders and subsets. They use no random generator, so no library version can move them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Keys, Rows


def stratified_order(labels: NDArray[np.int64], sizes: NDArray[np.int64] | None = None) -> Rows:
    """A fixed shuffle in which every prefix has about the class shares of the whole.

    Each class is shuffled and spread evenly from 0 to 1, an item taking room by its size. Only the
    order within a class matters, so a source that is sorted by class gives the same as one that is not.
    """
    sizes = np.ones_like(labels) if sizes is None else sizes
    place = np.empty(len(labels))
    by_class = np.argsort(labels, kind="stable")
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        shuffled = members[np.argsort(_scramble((labels[members] << 32) + np.arange(len(members))))]
        room = sizes[shuffled]
        place[shuffled] = (np.cumsum(room) - room / 2) / room.sum()
    return np.lexsort((_scramble(labels), place))


def halves(rows: Rows, labels: NDArray[np.int64], groups: NDArray[np.int64] | None) -> tuple[Rows, Rows]:
    """Two halves with about the same class shares. A group stays in one."""
    order = stratified_order(labels)
    if groups is None:
        first = np.arange(len(rows)) < len(rows) // 2
    else:
        first = _whole_groups(groups, labels, len(rows) // 2)[order]
    return rows[order[first]], rows[order[~first]]


def by_position(labels: NDArray[np.int64], groups: NDArray[np.int64] | None, count: int) -> NDArray[np.bool_]:
    """Mark about `count` images, exactly so without groups. One more image would change which they are."""
    if groups is not None:
        return _whole_groups(groups, labels, count)
    held = np.zeros(len(labels), dtype=bool)
    held[stratified_order(labels)[:count]] = True
    return held


def by_subject(
    labels: NDArray[np.int64], keys: Keys, amount: int | float, *, from_top: bool
) -> NDArray[np.bool_]:
    """Mark a share or a count of the images. With a share, a subject's own key decides, and no other's.

    Each key is a place from 0 to 1, and the lowest places are taken, or the highest if `from_top`. Of a class
    with two subjects or more, the first is always taken. The last of a class never is.
    """
    distinct, subject, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    places = _scramble(distinct) / 2.0**64
    places = 1 - places if from_top else places
    order = np.lexsort((places[subject], labels))
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    places[subject[order[starts]]] -= 1
    places[subject[order[np.roll(starts, -1) - 1]]] = np.inf
    if isinstance(amount, float):
        return np.asarray(places[subject] < amount)
    free = np.argsort(places, kind="stable")[: np.isfinite(places).sum()]
    taken = np.abs(np.cumsum(sizes[free]) - amount).argmin() + 1 if len(free) else 0
    return np.isin(subject, free[:taken])


def _whole_groups(groups: NDArray[np.int64], labels: NDArray[np.int64], count: int) -> NDArray[np.bool_]:
    """Mark the groups that come nearest to `count` images. A group counts for its rarest class."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rarest_first = np.lexsort((labels, np.bincount(labels)[labels], group))
    order = stratified_order(labels[rarest_first[np.cumsum(sizes) - sizes]], sizes)
    taken = np.abs(np.cumsum(sizes[order]) - count).argmin() + 1
    return np.isin(group, order[:taken])


def _scramble(numbers: NDArray[Any]) -> NDArray[np.uint64]:
    """The output function of SplitMix64 (Steele, Lea and Flood; Vigna's constants): a bijection."""
    bits: NDArray[np.uint64] = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
