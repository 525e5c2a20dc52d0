"""Listing the images that a model has met, and knowing them again in other data."""

from typing import NamedTuple

import numpy as np

from raysearch.data.draw import places_of
from raysearch.data.given import Given
from raysearch.data.images import Keys, Rows
from raysearch.data.index import ImageIndex, Mask
from raysearch.data.near_copies import sketched_copies
from raysearch.data.scan import Survey
from raysearch.data.subjects import Subjects
from raysearch.data.thumbnails import Thumbnails, sketches_of
from raysearch.store.splits import SKETCH_WORDS


class Listing(NamedTuple):
    """Some images, as a model's private file lists them."""

    images: Keys
    """See `Subjects.images`."""
    sketches: Keys
    """One after another. Empty where near copies are not looked for."""

    @classmethod
    def of(cls, survey: Survey, rows: Rows, subjects: Subjects) -> "Listing":
        """`subjects` are those of the rows."""
        images = np.union1d(subjects.images, survey.identities(rows))
        thumbnails = survey.thumbnails(rows)
        return cls(images, images[:0] if thumbnails is None else sketches_of(thumbnails).ravel())

    @classmethod
    def joined(cls, *parts: "Listing") -> "Listing":
        images = np.concatenate([part.images for part in parts])
        sketches = np.concatenate([part.sketches for part in parts])
        return cls(np.unique(images), np.unique(sketches.reshape(-1, SKETCH_WORDS), axis=0).ravel())


NO_IMAGES = Listing(np.zeros(0, np.uint64), np.zeros(0, np.uint64))


def resembling(index: ImageIndex, survey: Survey, rows: Rows, met: Rows, sketches: Keys) -> Mask:
    """Which of the rows are near copies of a sketched image that the source lacks.

    `met` are the rows that the models list. Their thumbnails tell their copies better than their sketches.
    """
    nothing = np.zeros(len(rows), bool)
    if not len(sketches) or (thumbnails := survey.thumbnails(rows)) is None:
        return nothing
    absent = not_among(sketches, thumbnails[np.isin(rows, met)]).reshape(-1, SKETCH_WORDS)
    return sketched_copies(thumbnails, index.labels[rows], absent) if len(absent) else nothing


def not_among(sketches: Keys, thumbnails: Thumbnails) -> Keys:
    """The sketches that are not those of these images."""
    if not len(sketches):
        return sketches
    words = sketches.reshape(-1, SKETCH_WORDS)
    return words[~np.isin(words[:, 0], sketches_of(thumbnails)[:, 0])].ravel()


def may_have_chosen(index: ImageIndex, subjects: Subjects, given: Given) -> Rows:
    """For exports that list only their training images: the rows that their searches validated on.

    They can be told if most of those images are here. Unless the source has a validation split, they are the
    images that are placed above every training image of their class.
    """
    splits = index.source_splits or index.splits
    found = np.zeros(len(index.labels), bool)
    for trained_on in given.partly_listed:
        if 2 * np.isin(trained_on, subjects.images).sum() <= len(trained_on):
            continue
        if "validation" in splits:
            found[splits["validation"]] = True
            continue
        rows = splits["train"]
        labels = index.labels[rows]
        places = places_of(subjects.named_keys[rows])
        trained = subjects[rows].listed_in(trained_on)
        highest = np.zeros(len(index.classes))
        np.maximum.at(highest, labels[trained], places[trained])
        found[rows] |= (places > highest[labels]) & np.isin(labels, labels[trained])
    return np.flatnonzero(found)
