"""Labelled images from another camera or site, with the data's own classes and shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysearch.data import sources
from raysearch.data.classes import matched
from raysearch.data.given import Given
from raysearch.data.holdout import Division, halves, left_out
from raysearch.data.images import Keys, Rows
from raysearch.data.index import ImageIndex, some
from raysearch.data.split import Split
from raysearch.data.subjects import Subjects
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


def index_shifted(name: str, settings: Data, classes: tuple[str, ...]) -> ImageIndex:
    """With the data's classes. It opens no image."""
    index = sources.read_shifted(name, settings)
    present = index.class_names(np.unique(index.labels))
    of_label = matched(present, classes)
    if unknown := [each for each in present if each not in of_label]:
        raise InputError(
            f"data.shifted.{name} has classes that the data lacks: {some(unknown)}. "
            f"Name them as the data does ({some(classes)}), or leave their images out."
        )
    numbers = {each: number for number, each in enumerate(classes)}
    index.labels = np.array([numbers.get(of_label.get(each, ""), -1) for each in index.classes])[index.labels]
    index.classes = classes
    return index


def halve(
    name: str,
    index: ImageIndex,
    identify: Callable[[Rows], Keys],
    settings: Data,
    data: Division,
    data_identities: Keys,
    given: Given,
) -> Halves:
    """Every image of the set that the models have not met, whatever the set's own splits.

    `data_identities` are those of the images that the run uses of its data.
    """
    rows, where, notes = np.concatenate(list(index.splits.values())), f"the shifted set `{name}`", []
    subjects = Subjects.of(index, rows, identify(rows), settings)
    groups = None if index.groups is None else index.groups[rows]
    if settings.rules > 1:
        copies = subjects.listed_in(np.concatenate([data_identities, given.trained_on]))
        shared = subjects.also_in(Subjects.joined(data.subjects[data.learnt_from], subjects[copies]))
        notes = left_out(index, rows, shared, where, "are in the data")
        rows, subjects = rows[~shared], subjects[~shared]
        distinct, numbers = np.unique(subjects.keys, return_inverse=True)
        groups = numbers if len(distinct) < len(rows) else None
    if len(rows) < 2:
        raise InputError(f"data.shifted.{name} has one image, and needs two or more.")
    first, second = halves(np.arange(len(rows)), index.labels[rows], groups)
    if not len(second):
        raise InputError(
            f"data.shifted.{name} has one {settings.group_by or 'subject'} group, and needs two or more."
        )
    order = np.concatenate([first, second])
    return Halves(rows[order], len(first), subjects.keys[order], notes)
