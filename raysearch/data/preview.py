"""A quick look at the data: its classes, splits and warnings, with few images opened and none downloaded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data import sources
from raysearch.data.dataset import Dataset, streams
from raysearch.data.framing import choose_framing
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.holdout import divide
from raysearch.data.images import Encoded, Images, Keys, Rows, digest_of
from raysearch.data.index import ImageIndex, printable
from raysearch.data.reader import Reader
from raysearch.data.scan import Survey, scan
from raysearch.data.shifted import halve, index_shifted
from raysearch.data.split import ResidentSplit
from raysearch.data.subjects import finds_copies
from raysearch.data.thumbnails import Thumbnails
from raysearch.data.warnings import data_warnings
from raysearch.spec.data import Data, is_large

SPLITS = ("train", "validation", "test")
STAND_IN_IMAGES = 8


@dataclass(frozen=True)
class Preview:
    """What `plan` shows of the data."""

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


class QuickSurvey(Survey):
    """Opens every image of a small source, and of a large one only a sample."""

    def __init__(self, index: ImageIndex, source: str, *, thumbnails: bool) -> None:
        super().__init__(index, source, thumbnails=thumbnails)
        images = index.images
        every = np.concatenate(list(index.splits.values()))
        self.sample = images.sample(every) if isinstance(images, Encoded) else None

    def identities(self, rows: Rows) -> Keys:
        """Where they are not opened, stand-ins that split the images in the same proportions."""
        if self.sample is None:
            return super().identities(rows)
        return np.array(
            [digest_of(self._images.name(row).encode(errors="replace")) for row in rows.tolist()], np.uint64
        )

    def thumbnails(self, rows: Rows) -> Thumbnails | None:
        return super().thumbnails(rows) if self.sample is None else None

    def look(self, rows: Rows) -> tuple[Images, Rows, NDArray[Any]]:
        """The images that stand for `rows`, which of them, and their facts."""
        if self.sample is None:
            return self._images, rows, self.facts(rows)
        images, some = (self._images.sample(rows) if isinstance(self._images, Encoded) else None) or (
            self._images,
            rows,
        )
        return images, some, scan(images, some, self._source)


def preview(settings: Data, *, audit: bool = False, given: Given = NOTHING_GIVEN) -> Preview:
    """Makes the checks of `prepare`. Raises `DataAbsent` if the data is not on this machine yet."""
    index = sources.read(settings, download=False, audit=audit)
    survey = QuickSurvey(index, settings.root or settings.source, thumbnails=finds_copies(settings))
    division = divide(index, settings, survey, audit, given)
    rows = division.rows
    images, seen, facts = survey.look(np.concatenate(list(rows.values())))
    framing, image_sizes = choose_framing(facts, index, settings, given.choose_framing)
    streams(settings, is_large(framing.height, framing.width), 0)

    digests = {
        name: survey.facts(split_rows[:0] if survey.sample else split_rows)["digest"]
        for name, split_rows in rows.items()
    }
    readers = {
        name: Reader(index.images, split_rows, digests[name], framing) for name, split_rows in rows.items()
    }
    warnings = [*index.warnings, *division.notes, *([] if audit else data_warnings(index, readers, settings))]
    labels = {name: index.labels[split_rows] for name, split_rows in rows.items()}
    opened = len(seen)
    for name, source in settings.shifted.items():
        shifted_index = index_shifted(name, settings, index.classes)
        shifted_survey = QuickSurvey(shifted_index, source, thumbnails=finds_copies(settings, shifted=True))
        half = halve(name, shifted_index, shifted_survey, settings, division, facts["identity"], given)
        labels[f"shifted/{name}"] = shifted_index.labels[half.rows]
        warnings += half.notes
        opened += len(shifted_survey.look(half.rows)[1])

    few = np.resize(seen, STAND_IN_IMAGES)
    pixels = np.stack([framing.render(images.read(row)) for row in few.tolist()])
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
        framing=framing,
        image_sizes=image_sizes,
        warnings=tuple(map(printable, warnings)),
    )
    counts = {
        name: np.bincount(split_labels, minlength=len(index.classes)).tolist()
        for name, split_labels in labels.items()
    }
    sizes = {name: len(split_labels) for name, split_labels in labels.items()}
    return Preview(stand_in, counts, sizes, max(sum(sizes.values()) - opened, 0))
