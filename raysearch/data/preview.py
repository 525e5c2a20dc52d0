"""A quick look at the data: its classes, splits and warnings, with few images opened and none downloaded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data import sources
from raysearch.data.dataset import Dataset, choose_framing, streams
from raysearch.data.holdout import divide
from raysearch.data.images import Encoded, Images, Rows
from raysearch.data.index import printable
from raysearch.data.reader import Reader
from raysearch.data.scan import scan
from raysearch.data.shifted import index_shifted
from raysearch.data.split import ResidentSplit
from raysearch.data.warnings import data_warnings, shifted_warnings
from raysearch.spec.data import Data, is_large

SPLITS = ("train", "validation", "test")
STAND_IN_IMAGES = 8


@dataclass(frozen=True)
class Preview:
    stand_in: Dataset
    """Has the data's name, classes, shape and warnings, and some of its images to try things on."""
    counts: dict[str, list[int]]
    """For each split, and each `shifted/NAME`, the images or the objects of each class."""
    sizes: dict[str, int]
    """The images in each of those."""
    unopened: int = 0
    """How many images were not opened. Damage to those is unknown, and so are copies."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Preview":
        names = [*SPLITS, *(f"shifted/{name}" for name in dataset.shifted)]
        counts = {name: dataset.split(name).class_counts(len(dataset.classes)) for name in names}
        return cls(dataset, counts, {name: len(dataset.split(name)) for name in names})


@dataclass(frozen=True)
class _Look:
    """The images that were opened for some rows: all of those, or a sample."""

    images: Images
    rows: Rows
    facts: NDArray[Any]
    digests: NDArray[np.uint64]
    """Of all the rows that were asked for, or else empty."""

    @classmethod
    def at(cls, images: Images, rows: Rows, source: str) -> "_Look":
        sample = images.sample(rows) if isinstance(images, Encoded) else None
        images, rows = sample or (images, rows)
        facts = scan(images, rows, source)
        return cls(images, rows, facts, facts["digest"][: 0 if sample else None])


def preview(settings: Data, *, audit: bool = False) -> Preview:
    """Makes the checks of `prepare`. Raises `DataAbsent` if the data is not on this machine yet."""
    index = sources.read(settings, download=False, audit=audit)
    rows = divide(index, settings, audit)
    look = _Look.at(index.images, np.concatenate(list(rows.values())), settings.root or settings.source)
    framing = choose_framing(look.facts, settings.image_size or index.image_size)
    streams(settings, is_large(framing.height, framing.width), 0)
    digests = np.split(look.digests, np.cumsum([len(part) for part in rows.values()])[:-1])
    readers = {
        name: Reader(index.images, rows[name], own, framing) for name, own in zip(rows, digests, strict=True)
    }
    warnings = [*index.warnings, *([] if audit else data_warnings(index, readers, settings))]
    labels, opened = {name: index.labels[own] for name, own in rows.items()}, len(look.rows)
    for name, source in settings.shifted.items():
        shifted, own_rows, labels[f"shifted/{name}"], _ = index_shifted(name, settings, index.classes)
        own = _Look.at(shifted.images, own_rows, source)
        reader = Reader(shifted.images, own_rows, own.digests, framing)
        warnings += shifted_warnings(name, reader, {"test": readers["test"]} if audit else readers)
        opened += len(own.rows)

    few = np.resize(look.rows, STAND_IN_IMAGES)
    pixels = np.stack([framing.render(look.images.read(row)) for row in few.tolist()])
    split = ResidentSplit.of(pixels, index.labels[few])
    stand_in = Dataset(
        sources.name_of(settings.source),
        index.classes,
        framing.shape,
        (0.5,) * framing.channels,
        (0.25,) * framing.channels,
        train=split,
        validation=split,
        test=split,
        warnings=tuple(map(printable, warnings)),
    )
    counts = {name: np.bincount(own, minlength=len(index.classes)).tolist() for name, own in labels.items()}
    sizes = {name: len(own) for name, own in labels.items()}
    return Preview(stand_in, counts, sizes, max(sum(sizes.values()) - opened, 0))
