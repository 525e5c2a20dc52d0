"""Which images are held out, and in which order they are served. No seed takes part."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Keys, Rows
from raysearch.data.index import Mask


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


def by_position(labels: NDArray[np.int64], groups: NDArray[np.int64] | None, count: int) -> Mask:
    """Mark about `count` images, exactly so without groups. One more image would change which they are."""
    if groups is not None:
        return _whole_groups(groups, labels, count)
    held = np.zeros(len(labels), dtype=bool)
    held[stratified_order(labels)[:count]] = True
    return held


def places_of(keys: Keys) -> NDArray[np.float64]:
    """From 0 to 1. The test split takes the lowest, and validation the highest."""
    return _scramble(keys) / 2.0**64


def by_subject(labels: NDArray[np.int64], keys: Keys, amount: int | float, *, from_top: bool) -> Mask:
    """Mark a share or a count of the images. With a share, a subject's own key decides, and no other's."""
    subject, sizes, places = _placed_subjects(labels, keys, from_top)
    if isinstance(amount, float):
        return np.asarray(places[subject] < amount)
    free = np.argsort(places, kind="stable")[: np.isfinite(places).sum()]
    taken = np.abs(np.cumsum(sizes[free]) - amount).argmin() + 1 if len(free) else 0
    return np.isin(subject, free[:taken])


def as_before(
    labels: NDArray[np.int64], keys: Keys, amount: int | float, held: Mask, kept: Mask, *, from_top: bool
) -> Mask:
    """Like `by_subject`, given the images that an earlier draw `held` out and those that it `kept`.

    Their subjects stay where they were. A subject that is new, or has images of both kinds, is drawn.
    """
    subject, sizes, places = _placed_subjects(labels, keys, from_top)
    has_held = np.bincount(subject, held) > 0
    has_kept = np.bincount(subject, kept) > 0
    marked = has_held & ~has_kept
    if not marked.any():
        return by_subject(labels, keys, amount, from_top=from_top)
    undecided = np.flatnonzero((has_held == has_kept) & np.isfinite(places))
    undecided = undecided[np.argsort(places[undecided], kind="stable")]
    if isinstance(amount, float):
        taken = np.sum(places[undecided] < amount)
    else:
        totals = np.cumsum([sizes[marked].sum(), *sizes[undecided]])
        taken = np.abs(totals - amount).argmin()
    marked[undecided[:taken]] = True
    # Images may have been removed or relabelled, and each class must keep a subject to train on.
    is_lost = ~np.isin(labels, labels[~marked[subject]])
    marked[subject[is_lost & np.isinf(places[subject])]] = False
    return np.asarray(marked[subject])


def _placed_subjects(
    labels: NDArray[np.int64], keys: Keys, from_top: bool
) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """Each image's subject, and each subject's size and place. The lowest places are held out first.

    Of a class with two subjects or more, the first is always taken. The last of a class never is.
    """
    distinct, subject, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    places = 1 - places_of(distinct) if from_top else places_of(distinct)
    order = np.lexsort((places[subject], labels))
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    places[subject[order[starts]]] -= 1
    places[subject[order[np.roll(starts, -1) - 1]]] = np.inf
    return subject, sizes, places


def _whole_groups(groups: NDArray[np.int64], labels: NDArray[np.int64], count: int) -> Mask:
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
