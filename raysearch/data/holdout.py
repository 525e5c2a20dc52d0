"""Fixed, stratified splits. They use no random generator, so no library version can move them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Rows
from raysearch.data.index import ImageIndex, some
from raysearch.errors import InputError
from raysearch.spec.data import Data

AUDIT_SAMPLE = 256


def divide(index: ImageIndex, settings: Data, audit: bool = False) -> dict[str, Rows]:
    """The rows of `train`, `validation` and `test`, each in the order in which it is served."""
    if audit:
        settings = settings.model_copy(update={"validation": 0, "train_limit": AUDIT_SAMPLE})
    train = index.splits["train"]
    total = len(train)
    held = {}
    # Test comes first, so that changing data.validation leaves it as it is.
    for name, amount in (("test", settings.test), ("validation", settings.validation)):
        if name in index.splits and (amount or name == "test"):
            held[name] = index.splits[name]
        elif amount:
            count = amount if isinstance(amount, int) else max(1, round(amount * total))
            held[name], train = _hold_out(index, train, count, name)
        elif name == "test":
            raise InputError(f"data.test is 0, but {settings.source} has no test split. Try 20%.")
        else:
            held[name] = train[:0]

    def ordered(rows: Rows, limit: int | None) -> Rows:
        return rows[stratified_order(index.labels[rows])[:limit]]

    official = index.official_order and settings.test_limit is None
    return {
        "train": ordered(train, settings.train_limit),
        "validation": ordered(held["validation"], None),
        "test": held["test"] if official else ordered(held["test"], settings.test_limit),
    }


def for_audit(index: ImageIndex, settings: Data) -> ImageIndex:
    """Test on the source's test split, or else its validation split, or else every image.

    If `data.test` is given and there is no test split, that much is held out as in a search.
    """
    if "test" in settings.model_fields_set and "test" not in index.splits:
        return index
    rows = next(index.splits[name] for name in ("test", "validation", "train") if name in index.splits)
    return replace(index, splits={"train": rows, "test": rows})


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


def _hold_out(index: ImageIndex, rows: Rows, count: int, name: str) -> tuple[Rows, Rows]:
    """About `count` of `rows`, exactly so without groups, and the rest."""
    if count >= len(rows):
        raise InputError(f"data.{name} holds out {count:,} images, but there are {len(rows):,}. Lower it.")
    labels = index.labels[rows]
    if index.groups is None:
        held = np.zeros(len(rows), dtype=bool)
        held[stratified_order(labels)[:count]] = True
    else:
        held = _whole_groups(index.groups[rows], labels, count)
    if lost := index.class_names(np.setdiff1d(labels, labels[~held])):
        more = "images" if index.groups is None else "groups"
        raise InputError(f"data.{name} leaves nothing to train on of {some(lost)}. Lower it, or add {more}.")
    return rows[held], rows[~held]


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
