"""From a source's own splits to train, validation and test, with no subject in two of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.images import Keys, Rows
from raysearch.data.index import ImageIndex, some
from raysearch.data.subjects import Subjects
from raysearch.errors import InputError
from raysearch.spec.data import BUILT_IN_DATA, Data

AUDIT_SAMPLE = 256
UNRELATED = "If images of one group or file name are unrelated, set data.group_by: false."


@dataclass(frozen=True)
class Division:
    """Which of a source's images went to which split."""

    rows: dict[str, Rows]
    """Of `train`, `validation` and `test`, each in the order in which it is served."""
    subjects: Subjects
    """Of every row of the source."""
    learnt_from: Rows
    """All that may train or select, whatever `train_limit` is."""
    notes: list[str]

    def trained_on(self, identities: Keys, given: Given) -> Keys:
        """For an export, from the identities of the training images. The original's count too."""
        return np.union1d(
            replace(self.subjects[self.rows["train"]], identities=identities).images, given.started_from
        )


def divide(
    index: ImageIndex,
    settings: Data,
    identify: Callable[[Rows], Keys],
    audit: bool = False,
    given: Given = NOTHING_GIVEN,
) -> Division:
    """`identify` gives the identities of some rows' pixels, for which it must open them."""
    if audit:
        settings = settings.model_copy(update={"validation": 0, "train_limit": AUDIT_SAMPLE})
    # A published data set keeps the splits that published figures were measured on.
    is_fixed = settings.source in (*BUILT_IN_DATA, "coco") or settings.rules == 1
    every, identities = np.arange(len(index.labels)), np.zeros(len(index.labels), np.uint64)
    others = every[:0] if index.learnt_from is None or is_fixed else index.learnt_from
    if not is_fixed or len(given.trained_on):
        opened = np.unique(np.concatenate([others, *index.splits.values()]))
        identities[opened] = identify(opened)
    subjects = Subjects.of(index, every, identities, settings)

    train, held = _held_out(index, settings, None if is_fixed else subjects.keys)
    learnt_from = np.concatenate([train, held["validation"]]) if index.learnt_from is None else others
    notes = []
    for name, earlier, known in (
        ("validation", train, given.started_from),
        ("test", learnt_from, given.trained_on),
    ):
        taught = {
            "trained a model that this run was given": subjects[subjects.listed_in(known)],
            "are in train" if name == "validation" else "are in train or validation": subjects[
                earlier[:0] if is_fixed else earlier
            ],
        }
        for what, theirs in taught.items():
            shared = subjects[held[name]].also_in(theirs)
            notes += left_out(index, held[name], shared, f"the {name} split", what)
            held[name] = held[name][~shared]

    def ordered(rows: Rows, limit: int | None) -> Rows:
        return rows[stratified_order(index.labels[rows])[:limit]]

    official = index.official_order and settings.test_limit is None
    rows = {
        "train": ordered(train, settings.train_limit),
        "validation": ordered(held["validation"], None),
        "test": held["test"] if official else ordered(held["test"], settings.test_limit),
    }
    return Division(rows, subjects, learnt_from, notes)


def left_out(index: ImageIndex, rows: Rows, shared: NDArray[np.bool_], where: str, what: str) -> list[str]:
    """A sentence on the rows that are `shared`, if any are. Raises `InputError` if all are."""
    if not shared.any():
        return []
    why = f"they, or other images of their subject, {what}"
    example = f"One is {index.images.name(rows[shared][0])}."
    if shared.all():
        raise InputError(f"No image of {where} is left: {why}. {example} Give other images. {UNRELATED}")
    return [f"{shared.sum():,} of the {len(rows):,} images of {where} are left out: {why}. {example}"]


def for_audit(index: ImageIndex, settings: Data) -> ImageIndex:
    """Test on the source's test split, or else its validation split, or else every image.

    If `data.test` is given and there is no test split, that much is held out as in a search.
    """
    if "test" in settings.model_fields_set and "test" not in index.splits:
        return index
    tested = next(name for name in ("test", "validation", "train") if name in index.splits)
    rows, others = index.splits[tested], [own for name, own in index.splits.items() if name != tested]
    return replace(
        index, splits={"train": rows, "test": rows}, learnt_from=np.concatenate([rows[:0], *others])
    )


def _held_out(index: ImageIndex, settings: Data, keys: Keys | None) -> tuple[Rows, dict[str, Rows]]:
    """What is left to train on, and the other two splits. Without `keys` they are drawn by position."""
    train, held = index.splits["train"], {}
    total = len(train)
    # Test comes first, so that changing data.validation leaves it as it is.
    for name, amount in (("test", settings.test), ("validation", settings.validation)):
        if name in index.splits and (amount or name == "test"):
            held[name] = index.splits[name]
            continue
        if not amount:
            if name == "test":
                raise InputError(f"data.test is 0, but {settings.source} has no test split. Try 20%.")
            held[name] = train[:0]
            continue
        count, labels = (
            amount if isinstance(amount, int) else max(1, round(amount * total)),
            index.labels[train],
        )
        if count >= len(train):
            raise InputError(
                f"data.{name} holds out {count:,} images, but there are {len(train):,}. Lower it."
            )
        if keys is None:
            marks = by_position(labels, None if index.groups is None else index.groups[train], count)
        else:
            marks = by_subject(labels, keys[train], amount, from_top=name == "validation")
        _check_marks(index, name, labels, marks)
        held[name], train = train[marks], train[~marks]
    return train, held


def _check_marks(index: ImageIndex, name: str, labels: NDArray[np.int64], marks: NDArray[np.bool_]) -> None:
    if lost := index.class_names(np.setdiff1d(labels, labels[~marks])):
        more = "images" if index.groups is None else "groups"
        raise InputError(f"data.{name} leaves nothing to train on of {some(lost)}. Lower it, or add {more}.")
    if not marks.any():
        raise InputError(
            f"data.{name}: nothing can be held out, since each class has only one subject left: one group, "
            f"or copies of one image. Add others. {UNRELATED}"
        )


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
