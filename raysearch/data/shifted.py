"""Labelled images from another camera or site, with the data's own classes and shape."""

from dataclasses import dataclass

import numpy as np

from raysearch.data import sources
from raysearch.data.decode import Framing
from raysearch.data.holdout import halves
from raysearch.data.images import Rows
from raysearch.data.index import ImageIndex, some
from raysearch.data.reader import Reader
from raysearch.data.scan import scan
from raysearch.data.split import Split
from raysearch.errors import InputError
from raysearch.spec.data import Data


@dataclass(frozen=True)
class ShiftedSet:
    images: Split
    validation: int
    """The first this many may take part in selection. The rest never do."""


def read_shifted(
    name: str, settings: Data, classes: tuple[str, ...], framing: Framing
) -> tuple[Reader, np.ndarray, int]:
    """Every image of the set, whatever its own splits; their labels; and the size of the first half."""
    index, rows, labels, first_half = index_shifted(name, settings, classes)
    digests = scan(index.images, rows, settings.shifted[name])["digest"].copy()
    return Reader(index.images, rows, digests, framing), labels, first_half


def index_shifted(
    name: str, settings: Data, classes: tuple[str, ...]
) -> tuple[ImageIndex, Rows, np.ndarray, int]:
    """The part of `read_shifted` that opens no image."""
    index = sources.read_shifted(name, settings)
    rows = np.concatenate(list(index.splits.values()))
    present = index.class_names(np.unique(index.labels[rows]))
    if unknown := [each for each in present if each not in classes]:
        raise InputError(
            f"data.shifted.{name} has classes that the data lacks: {some(unknown)}. "
            f"Name them as the data does ({some(classes)}), or leave their images out."
        )
    if len(rows) < 2:
        raise InputError(f"data.shifted.{name} has one image, and needs two or more.")
    numbers = {each: number for number, each in enumerate(classes)}
    labels = np.array([numbers.get(each, -1) for each in index.classes])[index.labels]
    first, second = halves(rows, labels[rows], None if index.groups is None else index.groups[rows])
    if not len(second):
        raise InputError(f"data.shifted.{name} has one {settings.group_by} group, and needs two or more.")
    rows = np.concatenate([first, second])
    return index, rows, labels[rows], len(first)
