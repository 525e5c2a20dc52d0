"""From a source's own splits to train, validation and test, with no subject in two of them."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from raysearch.data.draw import as_before, by_position, stratified_order
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.images import Keys, Rows
from raysearch.data.index import ImageIndex, Mask, some
from raysearch.data.near_copies import near_copies
from raysearch.data.recorded import EarlierSplits
from raysearch.data.scan import Survey
from raysearch.data.seen import may_have_chosen, resembling
from raysearch.data.subjects import Subjects, has_fixed_splits, with_named_clips
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.store.splits import RecordedSplits, unpack

AUDIT_SAMPLE = 256
NO_ROWS: Rows = np.zeros(0, np.int64)
UNRELATED = (
    "If images of one group or file name, or that look the same, are unrelated, set data.group_by: false."
)
MET_A_MODEL = "trained or chose a model that this run was given"


@dataclass(frozen=True)
class Division:
    """Which of a source's images went to which split."""

    index: ImageIndex
    survey: Survey
    rows: dict[str, Rows]
    """Of `train`, `validation` and `test`, each in the order in which it is served."""
    subjects: Subjects
    """Of every row of the source."""
    keys: Keys
    """Of every row: the subject that intervals count it for."""
    learnt_from: Rows
    """All that may train or select, whatever `train_limit` is."""
    recorded: RecordedSplits
    notes: list[str]


@dataclass(frozen=True)
class _Leak:
    """Images whose subjects a split must not have."""

    what: str
    """What they are or did, for a sentence."""
    rows: Rows
    suspected: Rows = field(default_factory=lambda: NO_ROWS)
    """More of them, which an unchecked split was not compared with."""


def divide(
    index: ImageIndex, settings: Data, survey: Survey, audit: bool = False, given: Given = NOTHING_GIVEN
) -> Division:
    """Draw the splits that the source lacks, and leave out of each what the models have met."""
    if audit:
        settings = settings.model_copy(update={"validation": 0, "train_limit": AUDIT_SAMPLE})
    is_fixed = has_fixed_splits(settings)
    others = NO_ROWS
    if index.learnt_from is not None and not is_fixed:
        others = index.learnt_from
    opened = NO_ROWS
    if not is_fixed or len(given.trained_on):
        opened = np.unique(np.concatenate([others, *index.splits.values()]))
    subjects, copy_notes = _find_subjects(index, settings, survey, opened)

    amounts = {name: getattr(settings, name) for name in ("test", "validation") if name not in index.splits}
    earlier = EarlierSplits(given.recorded, subjects.identities, amounts)
    train, held = _held_out(index, settings, None if is_fixed else subjects, earlier)
    drawn = {"train": train, **held}
    learnt_from = np.concatenate([train, held["validation"]]) if index.learnt_from is None else others

    started_from = np.flatnonzero(subjects.listed_in(given.started_from))
    original_sketches = unpack(given.original.trained_sketches if given.original else None)
    like_started_from = opened[resembling(index, survey, opened, started_from, original_sketches)]
    met = np.flatnonzero(subjects.listed_in(given.trained_on))
    like_met = opened[resembling(index, survey, opened, met, given.sketches)]
    chose = NO_ROWS
    if audit and not is_fixed:
        chose = may_have_chosen(index, subjects, given)
    is_unchecked = "test" in earlier.unchecked
    if given.knows_every_model and not is_unchecked and _tests_on_validation(index, [met, like_met, chose]):
        # The models' searches held their test images out of train, and the lists tell which those are.
        held["test"] = opened
        learnt_from = NO_ROWS
    leaks = {
        "validation": [
            _Leak("trained a model that this run was given", started_from, like_started_from),
            _Leak("are in train", NO_ROWS if is_fixed else train),
        ],
        "test": [
            _Leak(MET_A_MODEL, met, like_met),
            _Leak("are those that an earlier export's search would validate on", NO_ROWS, chose),
            _Leak("are in train or validation", NO_ROWS if is_fixed else learnt_from),
        ],
    }
    notes = []
    unchecked = []
    for name in ("validation", "test"):
        excused = earlier.excused(name)
        has_copies = (excused & (subjects.copies > 0))[held[name]].any()
        held[name], left_out_notes, kept_notes = _without_leaks(
            index, subjects, name, held[name], leaks[name], excused
        )
        notes += left_out_notes + kept_notes
        if has_copies or kept_notes:
            unchecked.append(name)
    if not unchecked:
        notes += copy_notes

    def ordered(rows: Rows, limit: int | None) -> Rows:
        return rows[stratified_order(index.labels[rows])[:limit]]

    official = index.official_order and settings.test_limit is None
    rows = {
        "train": ordered(train, settings.train_limit),
        "validation": ordered(held["validation"], None),
        "test": held["test"] if official else ordered(held["test"], settings.test_limit),
    }
    keys = subjects.keys(earlier.is_old if unchecked else None)
    recorded = RecordedSplits() if is_fixed else earlier.updated(drawn, unchecked)
    return Division(index, survey, rows, subjects, keys, learnt_from, recorded, notes)


def _find_subjects(
    index: ImageIndex, settings: Data, survey: Survey, opened: Rows
) -> tuple[Subjects, list[str]]:
    """Of every row, though only the `opened` ones are looked at. With sentences on their near copies."""
    every = np.arange(len(index.labels))
    identities = np.zeros(len(every), np.uint64)
    identities[opened] = survey.identities(opened)
    subjects = Subjects.of(index, every, identities, settings)
    thumbnails = survey.thumbnails(opened)
    if thumbnails is None:
        return subjects, []
    found = near_copies(thumbnails, identities[opened], index.labels[opened])
    sets = np.zeros(len(every), np.int64)
    sets[opened] = with_named_clips(index, opened, found.sets)
    notes = copies_found(index, every, sets, "")
    if len(alike := opened[found.too_many & (sets[opened] == 0)]):
        classes = some(index.class_names(np.unique(index.labels[alike])))
        notes.append(
            f"{len(alike):,} images look nearly the same, but as one subject they would be most of "
            f"{classes}, so they are split like any others. One is {index.images.name(alike[0])}. If they "
            "are frames of one clip, the test figures are too good: add other clips."
        )
    return subjects.with_copies(sets), notes


def copies_found(index: ImageIndex, rows: Rows, sets: Rows, where: str) -> list[str]:
    """A sentence on the near copies among these rows, if there are any."""
    copied = (sets > 0) & (np.bincount(sets)[sets] > 1)
    if not copied.any():
        return []
    first, *_, last = rows[sets == sets[copied][0]]
    return [
        f"{copied.sum():,} of the {len(rows):,} images{where} are near copies, or frames of one clip, "
        f"such as {index.images.name(first)} and {index.images.name(last)}. Each set of them stays together "
        f"and counts as one subject: {len(np.unique(sets[copied])):,} in all."
    ]


def _tests_on_validation(index: ImageIndex, met: list[Rows]) -> bool:
    """Whether an audit would test on the source's validation split, though its models have met that."""
    splits = index.source_splits or {}
    if "test" in splits or "validation" not in splits:
        return False
    return bool(np.isin(splits["validation"], np.concatenate(met)).any())


def _without_leaks(
    index: ImageIndex, subjects: Subjects, name: str, rows: Rows, leaks: list[_Leak], excused: Mask
) -> tuple[Rows, list[str], list[str]]:
    """The rows that are left of a split, sentences on those left out, and on leaks that were `excused`."""
    where = f"the {name} split"
    left_out_notes = []
    kept_notes = []
    for leak in leaks:
        shared = subjects[rows].also_in(subjects[np.concatenate([leak.rows, leak.suspected])])
        was_known = subjects[rows].without_copies().also_in(subjects[leak.rows])
        stays = shared & ~was_known & excused[rows]
        kept_notes += kept_in(index, rows, stays, where, leak.what)
        left_out_notes += left_out(index, rows, shared & ~stays, where, leak.what)
        rows = rows[~shared | stays]
    return rows, left_out_notes, kept_notes


def kept_in(index: ImageIndex, rows: Rows, shared: Mask, where: str, what: str) -> list[str]:
    """A sentence on the rows of an unchecked split that a new run would not have in it."""
    if not shared.any():
        return []
    return [
        f"{shared.sum():,} of the {len(rows):,} images of {where} flatter its figures: they, or near copies "
        f"of them, {what}. One is {index.images.name(rows[shared][0])}. This run keeps the splits that it "
        "began with. To start afresh without such copies, give a new folder as --out."
    ]


def left_out(index: ImageIndex, rows: Rows, shared: Mask, where: str, what: str) -> list[str]:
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
    rows = index.splits[tested]
    others = [split_rows for name, split_rows in index.splits.items() if name != tested]
    return replace(
        index,
        splits={"train": rows, "test": rows},
        learnt_from=np.concatenate([rows[:0], *others]),
        source_splits=index.splits,
    )


def _held_out(
    index: ImageIndex, settings: Data, subjects: Subjects | None, earlier: EarlierSplits
) -> tuple[Rows, dict[str, Rows]]:
    """What is left to train on, and the other two splits. Without `subjects` they are drawn by position."""
    train = index.splits["train"]
    held = {}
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
        count = amount
        if not isinstance(count, int):  # A share.
            count = max(1, round(count * total))
        labels = index.labels[train]
        if count >= len(train):
            raise InputError(
                f"data.{name} holds out {count:,} images, but there are {len(train):,}. Lower it."
            )
        if subjects is None:
            groups = None if index.groups is None else index.groups[train]
            marks = by_position(labels, groups, count)
        else:
            keys = subjects.keys(earlier.excused(name))[train]
            was_held, was_kept = earlier.draw(name, train)
            marks = as_before(labels, keys, amount, was_held, was_kept, from_top=name == "validation")
        _check_marks(index, name, labels, marks)
        held[name] = train[marks]
        train = train[~marks]
    return train, held


def _check_marks(index: ImageIndex, name: str, labels: NDArray[np.int64], marks: Mask) -> None:
    if lost := index.class_names(np.setdiff1d(labels, labels[~marks])):
        more = "images" if index.groups is None else "groups"
        raise InputError(f"data.{name} leaves nothing to train on of {some(lost)}. Lower it, or add {more}.")
    if not marks.any():
        raise InputError(
            f"data.{name}: nothing can be held out, since each class has only one subject left: one group, "
            f"or copies of one image. Add others. {UNRELATED}"
        )
