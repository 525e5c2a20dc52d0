"""From the `data` settings to three checked splits of images with boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache
from raysearch.data.boxes.annotations import BOX, Annotations
from raysearch.data.boxes.cleaning import Cleaner
from raysearch.data.boxes.index import divide_images, index_images
from raysearch.data.boxes.layouts import read_annotations, read_source
from raysearch.data.boxes.split import BoxSplit, render, resized
from raysearch.data.dataset import Dataset, moments
from raysearch.data.decode import Framing
from raysearch.data.holdout import halves
from raysearch.data.images import QUICK_IMAGES, SAMPLE_IMAGES, Rows
from raysearch.data.index import ImageIndex, near_twins, printable, some
from raysearch.data.preview import Preview
from raysearch.data.reader import Reader
from raysearch.data.scan import scan
from raysearch.data.shifted import ShiftedSet
from raysearch.data.sources import name_of
from raysearch.data.warnings import leak_warnings, shifted_warnings
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.spec.detection import MIN_IMAGE_SIZE

USUAL_SIDE = 640
"""The most that the longer side gets without `data.image_size`, as in the Patch Gaussian paper."""
STATISTICS_IMAGES = 256


@dataclass(frozen=True)
class _Source:
    name: str
    found: Annotations
    index: ImageIndex
    cleaner: Cleaner

    def split(self, rows: Rows, facts: NDArray[Any], side: int, classes: Sequence[str]) -> BoxSplit:
        sizes = zip(rows.tolist(), facts["width"].tolist(), facts["height"].tolist(), strict=True)
        each = [self.cleaner.boxes(self.found.images[row], width, height) for row, width, height in sizes]
        boxes, starts = np.concatenate([np.zeros(0, BOX), *each]), np.cumsum([0, *map(len, each)])
        reader = Reader(self.index.images, rows, facts["digest"].copy(), Framing(3, side, side))
        labels = np.array([classes.index(name) if name in classes else -1 for name in self.index.classes])
        fingerprint = cache.key_of("boxes", reader.digests, side, boxes, starts, len(classes))
        return BoxSplit(labels[self.index.labels[rows]], rows, fingerprint, reader, side, boxes, starts)

    def counts(self, rows: Rows, classes: Sequence[str]) -> list[int]:
        sizes = Counter(box.name for row in rows for box in self.found.images[row].boxes)
        return [sizes[name] for name in classes]


def prepare_boxes(settings: Data, *, download: bool = True, audit: bool = False) -> Dataset:
    """Read, check and split the data. Nothing is ever downloaded."""
    source, rows = _divided(settings, audit)
    return _dataset(settings, source, rows, audit)


def preview_boxes(settings: Data, *, audit: bool = False) -> Preview:
    """Every label file is read. Of many images, only a sample is opened and has its boxes checked."""
    source, rows = _divided(settings, audit)
    if (total := sum(map(len, rows.values()))) <= QUICK_IMAGES:
        return Preview.of(_dataset(settings, source, rows, audit))
    sample = {name: own[:SAMPLE_IMAGES] for name, own in rows.items()}
    seen = Preview.of(_dataset(settings, source, sample, audit, is_sample=True))
    counts = seen.counts | {name: source.counts(own, source.found.classes) for name, own in rows.items()}
    sizes = seen.sizes | {name: len(own) for name, own in rows.items()}
    return Preview(seen.stand_in, counts, sizes, total - sum(map(len, sample.values())))


def _divided(settings: Data, audit: bool) -> tuple[_Source, dict[str, Rows]]:
    found = read_source(settings)
    index, rows = divide_images(found, settings, audit)
    return _Source(
        settings.root or settings.source, found, index, Cleaner(found.classes, found.in_fractions)
    ), rows


def _dataset(
    settings: Data, source: _Source, rows: dict[str, Rows], audit: bool, is_sample: bool = False
) -> Dataset:
    classes, all_facts = (
        source.found.classes,
        scan(source.index.images, np.concatenate(list(rows.values())), source.name),
    )
    facts = dict(
        zip(rows, np.split(all_facts, np.cumsum([len(own) for own in rows.values()])[:-1]), strict=True)
    )
    longer = np.median(np.maximum(facts["train"]["height"], facts["train"]["width"]))
    side = settings.image_size or int(np.clip(longer, MIN_IMAGE_SIZE, USUAL_SIDE))
    # An audit's `train` is a sample of its test images, whose faults must not be counted twice.
    sample = replace(source, cleaner=Cleaner(classes, source.found.in_fractions)) if audit else source
    splits = {
        name: (sample if name == "train" else source).split(rows[name], facts[name], side, classes)
        for name in rows
    }
    used = {"test": splits["test"]} if audit else splits
    readers = {name: split.reader for name, split in used.items()}
    warnings = [*source.found.warnings, *near_twins(classes), *source.cleaner.warnings()]
    warnings += leak_warnings(source.index, readers, settings)
    for name, split in used.items():
        _check_objects(f"The {name} split", split.boxes, len(split))
        warnings += () if is_sample else _absent_classes(name, split, classes)
    shifted, scored = {}, {name: splits[name] for name in ("validation", "test")}
    for name in settings.shifted:
        split, first_half, own_warnings = _shifted(name, settings, side, classes)
        shifted[name], scored[f"shifted/{name}"] = ShiftedSet(split, first_half), split
        warnings += [*own_warnings, *shifted_warnings(name, split.reader, readers)]
    mean, std = _statistics(splits["train"])
    return Dataset(
        name_of(settings.source),
        tuple(classes),
        (3, *_usual_size(facts["train"], side)),
        tuple(mean.tolist()),
        tuple(std.tolist()),
        splits["train"],
        splits["validation"],
        splits["test"],
        warnings=tuple(map(printable, warnings)),
        shifted=shifted,
        paths={
            name: tuple(map(own.reader.images.path, own.reader.rows.tolist())) for name, own in scored.items()
        },
        task="detection",
        category_ids=tuple(source.found.category_ids),
    )


def _shifted(name: str, settings: Data, side: int, classes: list[str]) -> tuple[BoxSplit, int, list[str]]:
    """Every image of the set, whatever its own splits; the size of the first half; and warnings."""
    path, key = settings.shifted[name], f"data.shifted.{name}"
    found = read_annotations(path, None, {})
    if unknown := sorted({box.name for image in found.images for box in image.boxes} - set(classes)):
        raise InputError(
            f"{key} has classes that the data lacks: {some(unknown)}. The data has {some(classes)}."
        )
    source = _Source(path, found, index_images(found), Cleaner(classes, found.in_fractions))
    first, second = halves(np.arange(len(found.images)), source.index.labels, None)
    rows = np.concatenate([first, second])
    split = source.split(rows, scan(source.index.images, rows, path), side, classes)
    for half in np.split(split.boxes, [split.starts[len(first)]]):
        _check_objects(f"One half of {key}", half, 1)
    return split, len(first), [f"In {key}: {text}" for text in (*found.warnings, *source.cleaner.warnings())]


def _check_objects(what: str, boxes: NDArray[Any], images: int) -> None:
    if images and (boxes["crowd"] | boxes["difficult"]).all():
        raise InputError(f"{what} has no object to find, so it has no mAP. Give it more images.")


def _absent_classes(name: str, split: BoxSplit, classes: list[str]) -> Iterator[str]:
    absent = [
        each for each, count in zip(classes, split.class_counts(len(classes)), strict=True) if not count
    ]
    if absent and len(split):
        yield (
            f"The {name} split has no objects of {some(absent)}"
            + ", so its mAP leaves those out" * (name != "train")
            + "."
        )


def _usual_size(facts: NDArray[Any], side: int) -> tuple[int, int]:
    """That of the image whose shape is the median. A width such as `40%` is a share of its shorter side."""
    middle = facts[np.argsort(facts["width"] / facts["height"], kind="stable")[len(facts) // 2]]
    return resized((int(middle["height"]), int(middle["width"])), side)


def _statistics(train: BoxSplit) -> NDArray[np.float64]:
    histogram = np.zeros((3, 256), np.int64)
    for position in range(min(len(train), STATISTICS_IMAGES)):
        pixels, _ = render(train.reader.content(position), train.side)
        histogram += [np.bincount(pixels[..., channel].ravel(), minlength=256) for channel in range(3)]
    return moments(histogram)
