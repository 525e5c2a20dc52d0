"""Labelled images from another camera or site, with the data's own classes and shape."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysearch.data import sources
from raysearch.data.classes import matched
from raysearch.data.draw import halves
from raysearch.data.given import Given
from raysearch.data.holdout import Division, copies_found, kept_in, left_out
from raysearch.data.images import Keys, Rows
from raysearch.data.index import ImageIndex, Mask, some
from raysearch.data.near_copies import near_copies
from raysearch.data.scan import Survey
from raysearch.data.seen import Listing, not_among, resembling
from raysearch.data.split import Split
from raysearch.data.subjects import Subjects, with_named_clips
from raysearch.errors import InputError
from raysearch.spec.data import Data


@dataclass(frozen=True)
class ShiftedSet:
    """Labelled images from another camera or site, in two halves."""

    images: Split
    validation: int
    """The first this many may take part in selection. The rest never do."""


class Halves(NamedTuple):
    rows: Rows
    first: int
    """How many of them are the first half."""
    keys: Keys
    """Their subjects'."""
    notes: list[str]
    listing: Listing
    """Of the first half."""
    is_unchecked: bool
    """Whether it was halved before near copies were looked for, and has some."""


def index_shifted(name: str, settings: Data, classes: tuple[str, ...]) -> ImageIndex:
    """With the data's classes. It opens no image."""
    index = sources.read_shifted(name, settings)
    present = index.class_names(np.unique(index.labels))
    of_label = matched(present, classes)
    if unknown := [label for label in present if label not in of_label]:
        raise InputError(
            f"data.shifted.{name} has classes that the data lacks: {some(unknown)}. "
            f"Name them as the data does ({some(classes)}), or leave their images out."
        )
    numbers = {class_name: number for number, class_name in enumerate(classes)}
    index.labels = np.array([numbers.get(of_label.get(label, ""), -1) for label in index.classes])[
        index.labels
    ]
    index.classes = classes
    return index


def halve(
    name: str,
    index: ImageIndex,
    survey: Survey,
    settings: Data,
    data: Division,
    data_identities: Keys,
    given: Given,
) -> Halves:
    """Every image of the set that the models have not met, whatever the set's own splits.

    `data_identities` are those of the images that the run uses of its data.
    """
    rows = np.concatenate(list(index.splits.values()))
    where = f"the shifted set `{name}`"
    notes = []
    subjects = Subjects.of(index, rows, survey.identities(rows), settings)
    groups = None if index.groups is None else index.groups[rows]
    is_unchecked = False
    if settings.conventions.keeps_subjects_together:
        listed = subjects.listed_in(np.concatenate([data_identities, given.trained_on]))
        shared = subjects.also_in(Subjects.joined(data.subjects[data.learnt_from], subjects[listed]))
        sets, copied = _near_copies(index, survey, rows, data, given)
        if given.recorded and f"shifted/{name}" in given.recorded.unchecked:
            is_unchecked = bool(sets.any() or copied.any())
            notes += kept_in(index, rows, copied & ~shared, where, "are in the data")
        else:
            shared |= copied
            subjects = subjects.with_copies(sets)
            notes += copies_found(index, rows[~shared], sets[~shared], f" of {where}")
        notes += left_out(index, rows, shared, where, "are in the data")
        rows = rows[~shared]
        subjects = subjects[~shared]
        distinct, numbers = np.unique(subjects.keys(), return_inverse=True)
        groups = numbers if len(distinct) < len(rows) else None
    if len(rows) < 2:
        raise InputError(f"data.shifted.{name} has one image, and needs two or more.")
    first, second = halves(np.arange(len(rows)), index.labels[rows], groups)
    if not len(second):
        raise InputError(
            f"data.shifted.{name} has one {settings.group_by or 'subject'} group, and needs two or more."
        )
    order = np.concatenate([first, second])
    listing = Listing.of(survey, rows[first], subjects[first])
    return Halves(rows[order], len(first), subjects.keys()[order], notes, listing, is_unchecked)


def _near_copies(
    index: ImageIndex, survey: Survey, rows: Rows, data: Division, given: Given
) -> tuple[Rows, Mask]:
    """Each row's set of near copies, and whether a model learns from or has met one of that set."""
    thumbnails = survey.thumbnails(rows)
    if thumbnails is None:
        return np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    identities = survey.identities(rows)
    labels = index.labels[rows]
    is_learnt = np.isin(identities, given.trained_on)
    met = rows[is_learnt]
    sketches = given.sketches
    if (of_data := data.survey.thumbnails(data.learnt_from)) is not None:
        sketches = not_among(sketches, of_data)
        thumbnails = np.concatenate([thumbnails, of_data])
        identities = np.concatenate([identities, data.subjects.identities[data.learnt_from]])
        labels = np.concatenate([labels, data.index.labels[data.learnt_from]])
        is_learnt = np.concatenate([is_learnt, np.ones(len(of_data), bool)])
    resembles = resembling(index, survey, rows, met, sketches)
    sets = near_copies(thumbnails, identities, labels).sets
    copied = (sets > 0) & np.isin(sets, sets[is_learnt])
    return with_named_clips(index, rows, sets[: len(rows)]), copied[: len(rows)] | resembles
