"""What does not stop a search, but would make its figures mislead."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from raysearch.data.index import ImageIndex, some
from raysearch.data.reader import Reader
from raysearch.data.sources.ambiguous_layouts import THEY_ARE_CLASSES
from raysearch.errors import InputError
from raysearch.spec.data import BUILT_IN_DATA, Data


def data_warnings(index: ImageIndex, splits: dict[str, Reader], settings: Data) -> Iterator[str]:
    for name, split in splits.items():
        absent = np.setdiff1d(np.arange(len(index.classes)), index.labels[split.rows])
        if len(split.rows) and len(absent):
            yield f"The {name} split has no images of {some(index.class_names(absent))}."
    if settings.source not in BUILT_IN_DATA:
        yield from _copies_across_classes(index, list(splits.values()))
        yield from kept_leaks(index, splits, settings)


def kept_leaks(index: ImageIndex, splits: dict[str, Reader], settings: Data) -> Iterator[str]:
    """A saved run keeps its splits, and so any copies across them."""
    if settings.conventions.keeps_subjects_together:
        return
    for (name, split), (other_name, other) in combinations(splits.items(), 2):
        if shared := len(np.intersect1d(split.digests, other.digests)):
            yield (
                f"{_count(shared, 'image')} in both {name} and {other_name}, which flatters the {other_name} "
                "accuracy. This run keeps the splits that it began with. One in a new folder leaves copies "
                "out."
            )


def _copies_across_classes(index: ImageIndex, splits: list[Reader]) -> Iterator[str]:
    """Raises `InputError` if a folder that was taken for a class is mostly copies from the others."""
    digests = np.concatenate([split.digests for split in splits])
    rows = np.concatenate([split.rows[: len(split.digests)] for split in splits])
    labels = index.labels[rows]
    order = np.lexsort((labels, digests))
    digests = digests[order]
    labels = labels[order]
    rows = rows[order]
    clashes = np.flatnonzero((digests[1:] == digests[:-1]) & (labels[1:] != labels[:-1]))
    if not len(clashes):
        return
    example = "{} is the same as {}".format(*map(index.images.name, rows[clashes[0] : clashes[0] + 2]))
    # Each run of one image in one class counts once, so that a blank that is everywhere decides nothing.
    shared = np.unique(np.stack([digests, labels.astype(np.uint64)])[:, [*clashes, *(clashes + 1)]], axis=1)[
        1
    ]
    sizes = np.bincount(labels)
    copies = np.flatnonzero(
        2 * np.bincount(shared.astype(np.int64), minlength=len(sizes)) > np.maximum(sizes, 4)
    )
    if index.classes_assumed and len(copies):
        raise InputError(
            f"Most images of {some(index.class_names(copies))} are also in another class folder: {example}. "
            f"Remove the copies. {THEY_ARE_CLASSES}"
        )
    yield f"{_count(len(np.unique(digests[clashes])), 'image')} in more than one class: {example}."


def _count(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number:,} {noun}s are"
