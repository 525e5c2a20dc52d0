"""From the `data` settings to three checked splits of images with boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache
from raysearch.data.bit_depth import choose_bit_depth
from raysearch.data.classes import matched
from raysearch.data.dataset import Dataset, moments
from raysearch.data.decode import Framing
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.holdout import Division, divide
from raysearch.data.images import QUICK_IMAGES, SAMPLE_IMAGES, Rows
from raysearch.data.index import ImageIndex, printable, some
from raysearch.data.kept import listings_of, record_of
from raysearch.data.preview import Preview, QuickSurvey
from raysearch.data.reader import Reader
from raysearch.data.scan import Survey
from raysearch.data.shifted import ShiftedSet, halve
from raysearch.data.sources import name_of
from raysearch.data.subjects import finds_copies
from raysearch.data.warnings import kept_leaks
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.annotations import BOX, Annotations
from raysearch.tasks.detection.data.cleaning import Cleaner
from raysearch.tasks.detection.data.index import checked_index, index_images, name_classes, rename_boxes
from raysearch.tasks.detection.data.layouts import read_shifted, read_source
from raysearch.tasks.detection.data.split import BoxSplit, resized
from raysearch.tasks.detection.spec import MIN_IMAGE_SIZE

USUAL_SIDE = 640
"""The most that the longer side gets without `data.image_size`, as in the Patch Gaussian paper."""
STATISTICS_IMAGES = 256


@dataclass(frozen=True)
class _Source:
    found: Annotations
    index: ImageIndex
    survey: Survey
    cleaner: Cleaner

    def split(self, rows: Rows, framing: Framing, classes: Sequence[str]) -> BoxSplit:
        facts = self.survey.facts(rows)
        side = framing.height
        originals = np.stack([facts["height"], facts["width"]], axis=1)
        by_image = [
            self.cleaner.boxes(self.found.images[row], width, height)
            for row, (height, width) in zip(rows.tolist(), originals.tolist(), strict=True)
        ]
        boxes = np.concatenate([np.zeros(0, BOX), *by_image])
        starts = np.cumsum([0, *map(len, by_image)])
        reader = Reader(self.index.images, rows, facts["digest"].copy(), framing)
        labels = np.array([classes.index(name) if name in classes else -1 for name in self.index.classes])
        depth = filter(None, [framing.bit_depth])
        fingerprint = cache.key_of("boxes", reader.digests, side, boxes, starts, len(classes), *depth)
        return BoxSplit(
            labels[self.index.labels[rows]], rows, fingerprint, reader, side, boxes, starts, originals
        )

    def counts(self, rows: Rows, classes: Sequence[str]) -> list[int]:
        sizes = Counter(box.name for row in rows for box in self.found.images[row].boxes)
        return [sizes[name] for name in classes]


def prepare_boxes(
    settings: Data, *, download: bool = True, audit: bool = False, given: Given = NOTHING_GIVEN
) -> Dataset:
    """Read, check and split the data. Nothing is ever downloaded."""
    source = _read(settings, audit, Survey)
    division = divide(source.index, settings, source.survey, audit, given)
    return _dataset(settings, source, division, audit, given)


def preview_boxes(settings: Data, *, audit: bool = False, given: Given = NOTHING_GIVEN) -> Preview:
    """Every label file is read. Of many images, only a sample is opened and has its boxes checked."""
    source = _read(settings, audit, QuickSurvey)
    division = divide(source.index, settings, source.survey, audit, given)
    rows = division.rows
    if (total := sum(map(len, rows.values()))) <= QUICK_IMAGES:
        return Preview.of(_dataset(settings, source, division, audit, given))
    sample = {name: split_rows[:SAMPLE_IMAGES] for name, split_rows in rows.items()}
    seen = Preview.of(
        _dataset(settings, source, replace(division, rows=sample), audit, given, is_sample=True)
    )
    counts = seen.counts | {
        name: source.counts(split_rows, source.found.classes) for name, split_rows in rows.items()
    }
    sizes = seen.sizes | {name: len(split_rows) for name, split_rows in rows.items()}
    return Preview(seen.stand_in, counts, sizes, total - sum(map(len, sample.values())))


def _read(settings: Data, audit: bool, survey: type[Survey]) -> _Source:
    found = read_source(settings)
    name_classes(found, settings)
    index = checked_index(found, settings, audit)
    cleaner = Cleaner(found.classes, found.images, settings)
    surveyed = survey(index, settings.root or settings.source, thumbnails=finds_copies(settings))
    return _Source(found, index, surveyed, cleaner)


def _dataset(
    settings: Data, source: _Source, division: Division, audit: bool, given: Given, is_sample: bool = False
) -> Dataset:
    classes = source.found.classes
    rows = division.rows
    facts = source.survey.facts(np.concatenate(list(rows.values())))
    train = source.survey.facts(rows["train"])
    longer = int(np.clip(np.median(np.maximum(train["height"], train["width"])), MIN_IMAGE_SIZE, USUAL_SIDE))
    wanted = given.framing or Framing(3, longer, longer)
    side = settings.image_size or max(wanted.height, wanted.width)
    framing = Framing(3, side, side, bit_depth=choose_bit_depth(facts["bits"], settings, wanted.bit_depth))

    # An audit's `train` is a sample of its test images, whose faults must not be counted twice.
    sample = replace(source, cleaner=Cleaner(classes, source.found.images, settings)) if audit else source
    splits = {
        name: (sample if name == "train" else source).split(rows[name], framing, classes) for name in rows
    }
    used = {"test": splits["test"]} if audit else splits
    warnings = [*source.found.warnings, *division.notes, *source.cleaner.warnings()]
    warnings += kept_leaks(source.index, {name: split.reader for name, split in used.items()}, settings)
    for name, split in used.items():
        _check_objects(f"The {name} split", split.boxes, len(split))
        warnings += () if is_sample else _absent_classes(name, split, classes)

    shifted = {}
    scored = {name: splits[name] for name in ("validation", "test")}
    subjects = {name: division.keys[rows[name]] for name in scored}
    halves = {}
    for name in settings.shifted:
        other = _read_shifted(name, settings, classes)
        key = f"data.shifted.{name}"
        half = halve(name, other.index, other.survey, settings, division, facts["identity"], given)
        halves[f"shifted/{name}"] = half
        depth = choose_bit_depth(other.survey.facts(half.rows)["bits"], settings, framing.bit_depth)
        split = other.split(half.rows, replace(framing, bit_depth=depth), classes)
        for part in np.split(split.boxes, [split.starts[half.first]]):
            _check_objects(f"One half of {key}", part, 1)
        shifted[name] = ShiftedSet(split, half.first)
        scored[f"shifted/{name}"] = split
        subjects[f"shifted/{name}"] = half.keys
        warnings += [
            *half.notes,
            *(f"In {key}: {text}" for text in (*other.found.warnings, *other.cleaner.warnings())),
        ]

    mean, std = _statistics(splits["train"])
    return Dataset(
        name_of(settings.source),
        tuple(classes),
        (3, *_usual_size(train, side)),
        tuple(mean.tolist()),
        tuple(std.tolist()),
        splits["train"],
        splits["validation"],
        splits["test"],
        warnings=tuple(map(printable, warnings)),
        shifted=shifted,
        paths={
            name: tuple(map(scored_split.reader.images.path, scored_split.reader.rows.tolist()))
            for name, scored_split in scored.items()
        },
        task="detection",
        category_ids=tuple(source.found.category_ids),
        bit_depth=framing.bit_depth,
        subjects=subjects,
        listings=listings_of(division, halves, given),
        recorded=record_of(division, halves),
    )


def _read_shifted(name: str, settings: Data, classes: list[str]) -> _Source:
    found = read_shifted(settings.shifted[name], settings)
    present = sorted({box.name for image in found.images for box in image.boxes})
    of_label = matched(present, classes)
    if unknown := [label for label in present if label not in of_label]:
        raise InputError(
            f"data.shifted.{name} has classes that the data lacks: {some(unknown)}. The data has "
            f"{some(classes)}."
        )
    rename_boxes(found, of_label)
    found.classes = list(dict.fromkeys(of_label.get(label, label) for label in found.classes))
    index = index_images(found)
    index.splits = {"train": np.arange(len(found.images))}
    survey = Survey(index, settings.shifted[name], thumbnails=finds_copies(settings, shifted=True))
    return _Source(found, index, survey, Cleaner(classes, found.images, settings))


def _check_objects(what: str, boxes: NDArray[Any], images: int) -> None:
    if images and (boxes["crowd"] | boxes["difficult"]).all():
        raise InputError(f"{what} has no object to find, so it has no mAP. Give it more images.")


def _absent_classes(name: str, split: BoxSplit, classes: list[str]) -> Iterator[str]:
    absent = [
        class_name
        for class_name, count in zip(classes, split.class_counts(len(classes)), strict=True)
        if not count
    ]
    if absent and len(split):
        effect = "" if name == "train" else ", so its mAP leaves those out"
        yield f"The {name} split has no objects of {some(absent)}{effect}."


def _usual_size(facts: NDArray[Any], side: int) -> tuple[int, int]:
    """That of the image whose shape is the median. A width such as `40%` is a share of its shorter side."""
    middle = facts[np.argsort(facts["width"] / facts["height"], kind="stable")[len(facts) // 2]]
    return resized((int(middle["height"]), int(middle["width"])), side)


def _statistics(train: BoxSplit) -> NDArray[np.float64]:
    histogram = np.zeros((3, 256), np.int64)
    for position in range(min(len(train), STATISTICS_IMAGES)):
        pixels = train.pixels(position)
        histogram += [np.bincount(pixels[..., channel].ravel(), minlength=256) for channel in range(3)]
    return moments(histogram)
