"""From the `data` settings to three checked splits of one shape."""

import math
import os
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache, sources
from raysearch.data.bit_depth import choose_bit_depth
from raysearch.data.decode import Framing
from raysearch.data.framing import ImageSizes, choose_framing
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.holdout import divide
from raysearch.data.images import Arrays, Files, Keys, Rows
from raysearch.data.index import ImageIndex, printable
from raysearch.data.kept import listings_of, record_of
from raysearch.data.reader import Pixels, Reader
from raysearch.data.scan import WORTH_CACHING, Survey, threads_for
from raysearch.data.seen import NO_IMAGES, Listing
from raysearch.data.shifted import ShiftedSet, halve, index_shifted
from raysearch.data.split import ResidentSplit, Split, StreamedSplit
from raysearch.data.subjects import finds_copies
from raysearch.data.warnings import data_warnings
from raysearch.errors import InputError
from raysearch.spec.data import SMALL_SIDE, Data, is_large
from raysearch.spec.tasks import DEFAULT_TASK
from raysearch.store.splits import RecordedSplits

RESIDENT_BYTES = 2 * 2**30
"""With `stream: auto`, more pixels than this stream."""
STATISTICS_PIXELS = 2**26
"""The mean and deviation come from this many pixels at most: all of CIFAR, or 1,337 images at 224 px."""


@dataclass(frozen=True)
class Dataset:
    """The train, validation and test images of a run, with their classes and shape."""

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
    """Evaluation resizes the shorter side to H / crop_fraction and keeps the centre."""
    warnings: tuple[str, ...] = ()
    shifted: dict[str, ShiftedSet] = field(default_factory=dict)
    test_files: tuple[str, ...] = field(default=(), repr=False)
    """The name of each test image's file, if the images are files."""
    paths: dict[str, tuple[str | None, ...]] = field(default_factory=dict, repr=False)
    """Each image's path, for every split but `train`."""
    task: str = DEFAULT_TASK
    category_ids: tuple[int, ...] = ()
    """A COCO file's own number for each class."""
    bit_depth: int | None = None
    """How many bits its 16-bit images use, if it has any."""
    subjects: dict[str, Keys] = field(default_factory=dict, repr=False, compare=False)
    """For every split but `train`, the key of each image's subject."""
    listings: dict[str, Listing] = field(default_factory=dict, repr=False, compare=False)
    """For exports: the images of each split, and of the first half of each `shifted/NAME`."""
    recorded: RecordedSplits | None = field(default=None, repr=False, compare=False)
    """What a run keeps, to go on with these splits."""
    framing: Framing | None = None
    """With `image_sizes`: how the images were brought to `shape`. None where each keeps its proportions."""
    image_sizes: ImageSizes | None = None
    has_former_models: bool = False
    """Of the search that trains on it: see `upgrade.Conventions`."""

    @property
    def large(self) -> bool:
        """Whether training crops as on ImageNet rather than as on CIFAR."""
        return is_large(*self.shape[1:])

    @property
    def trained_on(self) -> Keys:
        """The identities of the training images, and of those that trained the original."""
        return self.listings.get("train", NO_IMAGES).images

    def split(self, name: str) -> Split:
        """`train`, `validation`, `test`, or `shifted/NAME`."""
        shifted = {f"shifted/{key}": shifted_set.images for key, shifted_set in self.shifted.items()}
        return {"train": self.train, "validation": self.validation, "test": self.test, **shifted}[name]


def prepare(
    settings: Data, *, download: bool = True, audit: bool = False, given: Given = NOTHING_GIVEN
) -> Dataset:
    """Read, check and split images that each have one class.

    Args:
        settings: A spec's `data`.
        download: Fetch a built-in data set that is not on this machine yet.
        audit: Only test images are needed. `train` is then a small sample, for the mean and deviation.
        given: What the models that a run was given need of the data.

    Returns:
        The `train`, `validation` and `test` splits, with the classes and the images' shape.

    Example:
        >>> data = prepare(load_spec("space.yaml").data)
        >>> images, labels = next(data.test.batches(64, "cpu"))
    """
    index = sources.read(settings, download, audit)
    survey = Survey(index, settings.root or settings.source, thumbnails=finds_copies(settings))
    division = divide(index, settings, survey, audit, given)
    facts = survey.facts(np.concatenate(list(division.rows.values())))
    framing, image_sizes = choose_framing(facts, index, settings, given.choose_framing)
    large = is_large(framing.height, framing.width)
    is_streamed = streams(settings, large, len(facts) * math.prod(framing.shape))

    def split_of(reader: Reader, labels: NDArray[np.int64], origin: Rows) -> Split:
        fingerprint = cache.key_of(_content_key(reader), labels, len(index.classes))
        if is_streamed:
            return StreamedSplit(labels, origin, fingerprint, reader, large, cached=settings.stream == "auto")
        return ResidentSplit(labels, origin, fingerprint, _all_pixels(reader))

    readers = {}
    splits = {}
    for name, rows in division.rows.items():
        readers[name] = Reader(index.images, rows, survey.facts(rows)["digest"].copy(), framing)
        splits[name] = split_of(readers[name], index.labels[rows], _origin(index, name, rows))

    warnings = [*index.warnings, *division.notes]
    if not audit:
        warnings += data_warnings(index, readers, settings)

    paths = {name: _paths(readers[name]) for name in ("validation", "test")}
    subjects = {name: division.keys[division.rows[name]] for name in ("validation", "test")}
    shifted = {}
    halves = {}
    for name, source in settings.shifted.items():
        shifted_index = index_shifted(name, settings, index.classes)
        shifted_survey = Survey(shifted_index, source, thumbnails=finds_copies(settings, shifted=True))
        halved = halve(name, shifted_index, shifted_survey, settings, division, facts["identity"], given)
        reader = _shifted_reader(shifted_index, shifted_survey, halved.rows, framing, settings)
        images = split_of(reader, shifted_index.labels[halved.rows], halved.rows)
        shifted[name] = ShiftedSet(images, halved.first)
        halves[f"shifted/{name}"] = halved
        paths[f"shifted/{name}"] = _paths(reader)
        subjects[f"shifted/{name}"] = halved.keys
        warnings += halved.notes

    mean, std = _statistics(splits["train"], readers["train"])
    return Dataset(
        name=sources.name_of(settings.source),
        classes=index.classes,
        shape=framing.shape,
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
        train=splits["train"],
        validation=splits["validation"],
        test=splits["test"],
        crop_fraction=framing.crop_fraction,
        warnings=tuple(map(printable, warnings)),
        shifted=shifted,
        test_files=_file_names(readers["test"]),
        paths=paths,
        bit_depth=framing.bit_depth,
        framing=framing,
        image_sizes=image_sizes,
        subjects=subjects,
        listings=listings_of(division, halves, given),
        recorded=record_of(division, halves),
    )


def _shifted_reader(
    index: ImageIndex, survey: Survey, rows: Rows, framing: Framing, settings: Data
) -> Reader:
    """A shifted set is framed as the run's images are, but may have another bit depth."""
    facts = survey.facts(rows)
    bit_depth = choose_bit_depth(facts["bits"], settings, framing.bit_depth)
    return Reader(index.images, rows, facts["digest"].copy(), replace(framing, bit_depth=bit_depth))


def _paths(reader: Reader) -> tuple[str | None, ...]:
    return tuple(reader.images.path(row) for row in reader.rows.tolist())


def _file_names(reader: Reader) -> tuple[str, ...]:
    if not isinstance(reader.images, Files):
        return ()
    return tuple(os.path.basename(reader.images.name(row)) for row in reader.rows.tolist())


def streams(settings: Data, large: bool, size: int) -> bool:
    """Whether images are decoded batch by batch. `size` is their pixels' bytes."""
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
    return cache.key_of(reader.digests, reader.framing.key)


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
    return cache.remembered(cache.key_of("centre crops", _content_key(reader)), decode)


def moments(histogram: NDArray[np.int64]) -> NDArray[np.float64]:
    """From C×256 counts of grey levels to the mean and deviation, 2×C, from 0 to 1."""
    levels = np.arange(256)
    mean = histogram @ levels / histogram.sum(1)
    square = histogram @ levels**2 / histogram.sum(1)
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
    return cache.remembered(cache.key_of("moments", _content_key(reader)), measure)
