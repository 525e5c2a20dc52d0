"""From the `data` settings to three checked splits of one shape."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache, sources
from raysearch.data.decode import Framing
from raysearch.data.holdout import divide
from raysearch.data.images import Arrays, Files, Rows
from raysearch.data.index import ImageIndex, printable
from raysearch.data.reader import Pixels, Reader
from raysearch.data.scan import WORTH_CACHING, scan, threads_for
from raysearch.data.shifted import ShiftedSet, read_shifted
from raysearch.data.split import ResidentSplit, Split, StreamedSplit
from raysearch.data.warnings import data_warnings, shifted_warnings
from raysearch.errors import InputError
from raysearch.spec.data import SMALL_SIDE, Data, is_large
from raysearch.spec.tasks import TaskName

IMAGENET_SIDE = 224
IMAGENET_CROP = 224 / 256
RESIDENT_BYTES = 2 * 2**30
"""With `stream: auto`, more pixels than this stream."""
STATISTICS_PIXELS = 2**26
"""The mean and deviation come from this many pixels at most: all of CIFAR, or 1,337 images at 224 px."""


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]
    """C, H, W."""
    mean: tuple[float, ...]
    """Per channel, of the training images, from 0 to 1."""
    std: tuple[float, ...]
    train: Split
    validation: Split
    test: Split
    crop_fraction: float = 1.0
    """Evaluation resizes the shorter side to H / crop_fraction (bilinear) and keeps the centre."""
    warnings: tuple[str, ...] = ()
    shifted: dict[str, ShiftedSet] = field(default_factory=dict)
    test_files: tuple[str, ...] = field(default=(), repr=False)
    """The name of each test image's file, if the images are files."""
    paths: dict[str, tuple[str | None, ...]] = field(default_factory=dict, repr=False)
    """Each image's path, for every split but `train`."""
    task: TaskName = "classification"
    category_ids: tuple[int, ...] = ()
    """A COCO file's own number for each class."""

    @property
    def large(self) -> bool:
        """Whether training crops as on ImageNet rather than as on CIFAR."""
        return is_large(*self.shape[1:])

    def split(self, name: str) -> Split:
        """`train`, `validation`, `test`, or `shifted/NAME`."""
        shifted = {f"shifted/{key}": own.images for key, own in self.shifted.items()}
        return {"train": self.train, "validation": self.validation, "test": self.test, **shifted}[name]

    def reframed(self, crop_fraction: float, interpolation: str) -> "Dataset":
        """The same images at the same size, for a model that was tested with another resize."""

        def again(split: Split) -> Split:
            assert isinstance(split, StreamedSplit)  # Images that are cropped are large, and those stream.
            framing = Framing(*self.shape, crop_fraction, interpolation)
            return replace(split, reader=replace(split.reader, framing=framing))

        if self.crop_fraction == 1:  # They came at this size.
            return self
        shifted = {name: replace(own, images=again(own.images)) for name, own in self.shifted.items()}
        return replace(self, validation=again(self.validation), test=again(self.test), shifted=shifted)


def prepare(settings: Data, *, download: bool = True, audit: bool = False) -> Dataset:
    """Read, check and split the data. Only the images that are used are opened.

    An `audit` needs only test images. Its `train` is a small sample, for the mean and deviation.
    """
    index = sources.read(settings, download, audit)
    rows = divide(index, settings, audit)
    facts = scan(index.images, np.concatenate(list(rows.values())), settings.root or settings.source)
    ends = np.cumsum([len(part) for part in rows.values()])
    digests = dict(zip(rows, np.split(facts["digest"].copy(), ends[:-1]), strict=True))
    framing = choose_framing(facts, settings.image_size or index.image_size)
    large = is_large(framing.height, framing.width)
    stream = streams(settings, large, len(facts) * math.prod(framing.shape))

    readers = {name: Reader(index.images, rows[name], digests[name], framing) for name in rows}

    def serve(reader: Reader, labels: NDArray[np.int64], origin: Rows) -> Split:
        fingerprint = cache.key_of(_content_key(reader), labels, len(index.classes))
        if stream:
            return StreamedSplit(labels, origin, fingerprint, reader, large)
        return ResidentSplit(labels, origin, fingerprint, _all_pixels(reader))

    splits = {
        name: serve(reader, index.labels[reader.rows], _origin(index, name, reader.rows))
        for name, reader in readers.items()
    }
    warnings, shifted = [*index.warnings, *([] if audit else data_warnings(index, readers, settings))], {}
    scored = {name: readers[name] for name in ("validation", "test")}
    for name in settings.shifted:
        reader, labels, first_half = read_shifted(name, settings, index.classes, framing)
        shifted[name] = ShiftedSet(serve(reader, labels, reader.rows), first_half)
        scored[f"shifted/{name}"] = reader
        warnings += shifted_warnings(name, reader, {"test": readers["test"]} if audit else readers)
    mean, std = _statistics(splits["train"], readers["train"])
    return Dataset(
        sources.name_of(settings.source),
        index.classes,
        framing.shape,
        tuple(mean.tolist()),
        tuple(std.tolist()),
        splits["train"],
        splits["validation"],
        splits["test"],
        framing.crop_fraction,
        tuple(map(printable, warnings)),
        shifted,
        tuple(
            os.path.basename(index.images.name(row))
            for row in rows["test"]
            if isinstance(index.images, Files)
        ),
        {name: tuple(map(reader.images.path, reader.rows.tolist())) for name, reader in scored.items()},
    )


def choose_framing(facts: NDArray[Any], side: int | None) -> Framing:
    channels = 1 if facts["grey"].all() else 3
    heights, widths = facts["height"], facts["width"]
    height, width = int(heights[0]), int(widths[0])
    if (heights == height).all() and (widths == width).all():
        fits = not is_large(height, width) or height == width <= IMAGENET_SIDE
        if height == width == side or (side is None and fits):
            return Framing(channels, height, width)
    side = side or int(np.clip(np.median(np.minimum(heights, widths)), 8, IMAGENET_SIDE))
    return Framing(channels, side, side, IMAGENET_CROP if is_large(side, side) else 1.0)


def streams(settings: Data, large: bool, size: int) -> bool:
    if settings.stream == "auto":
        return large or size > RESIDENT_BYTES
    if large and not settings.stream:
        raise InputError(
            f"data.stream: images over {SMALL_SIDE} px always stream, to be cropped anew in each epoch. "
            "Remove the setting, or lower data.image_size."
        )
    return settings.stream


def _origin(index: ImageIndex, name: str, rows: Rows) -> Rows:
    return np.searchsorted(np.sort(index.splits.get(name, index.splits["train"])), rows)


def _content_key(reader: Reader) -> str:
    return cache.key_of(reader.digests, (*reader.framing.shape, reader.framing.crop_fraction))


def _all_pixels(reader: Reader) -> Pixels:
    def decode() -> Pixels:
        (pixels,) = reader.decode([np.arange(len(reader.rows))], workers=0)
        return pixels

    if isinstance(reader.images, Arrays):
        pixels = reader.images.pixels.transpose(0, 3, 1, 2)
        if pixels.shape[1:] == reader.framing.shape:
            return np.ascontiguousarray(pixels[reader.rows])
    if len(reader.rows) < WORTH_CACHING:
        return decode()
    return cache.remembered(cache.key_of("pixels", _content_key(reader)), decode)


def moments(histogram: NDArray[np.int64]) -> NDArray[np.float64]:
    """From C×256 counts of grey levels to the mean and deviation, 2×C, from 0 to 1."""
    mean, square = (histogram @ np.arange(256) ** power / histogram.sum(1) for power in (1, 2))
    # A constant channel must not make normalisation divide by zero.
    return np.stack([mean / 255, np.sqrt(np.maximum(square - mean**2, 1)) / 255])


def _statistics(train: Split, reader: Reader) -> NDArray[np.float64]:
    """Mean and deviation, 2×C. They come from whole-number sums, so every machine gets the same."""
    channels, height, width = reader.framing.shape
    count = min(len(train), max(1, STATISTICS_PIXELS // (height * width)))

    def measure() -> NDArray[np.float64]:
        histogram = np.zeros((channels, 256), np.int64)
        for images, _ in train.batches(64, "cpu", stop=count, workers=threads_for(height * width)):
            for channel in range(channels):
                histogram[channel] += images[:, channel].flatten().bincount(minlength=256).numpy()
        return moments(histogram)

    if train.resident or count < WORTH_CACHING:
        return measure()
    return cache.remembered(cache.key_of("statistics", _content_key(reader)), measure)
