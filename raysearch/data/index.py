"""What every kind of source is read into: its images, labels and splits, with nothing decoded yet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Images, Rows
from raysearch.errors import InputError

Mask = NDArray[np.bool_]
"""True or false for each image."""

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class DataAbsent(InputError):
    """The data is not on this machine yet. A search can be planned without it."""


@dataclass
class ImageIndex:
    """A source's images, labels and splits, before any image is opened."""

    images: Images
    labels: NDArray[np.int64]
    classes: tuple[str, ...]
    splits: dict[str, Rows]
    """The splits that the source itself makes. There is always `train`."""
    groups: NDArray[np.int64] | None = None
    warnings: list[str] = field(default_factory=list)
    image_size: int | None = None
    """The customary side, where the data set has one."""
    official_order: bool = False
    """Whether benchmarks rely on the order of the test images."""
    classes_assumed: bool = False
    """Whether folders were taken for classes without a setting that says so."""
    has_one_class_each: bool = True
    """False for images with boxes, whose `labels` are only their rarest class."""
    group_names: tuple[str, ...] = ()
    """By the numbers in `groups`. The empty name is that of the images in no group."""
    bit_depth: int | None = None
    """Of 16-bit arrays, which are brought to 8 bits as they are read."""
    learnt_from: Rows | None = None
    """In an audit: the source's other splits, which the model is taken to have learnt from."""
    source_splits: dict[str, Rows] | None = None
    """In an audit: what `splits` were before one of them was made the test."""

    @classmethod
    def of(
        cls,
        images: Images,
        labels: Sequence[str],
        splits: Sequence[str],
        groups: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
    ) -> "ImageIndex":
        """From each image's class name, split and group. Without `classes`, the names are sorted."""
        classes, numbers = _numbered(labels, classes)
        names, split_numbers = _numbered(splits)
        rows = {name: np.flatnonzero(split_numbers == number) for number, name in enumerate(names)}
        index = cls(images, numbers, classes, rows)
        if groups is not None:
            index.group_names, index.groups = _numbered(groups)
        return index

    def check(self, source: str) -> None:
        """Refuse what cannot be learnt from."""
        if "train" not in self.splits:
            raise InputError(f"{source} has no training images. It needs a `train` split, or no splits.")
        trained = self.labels[self.splits["train"]]
        if len(np.unique(trained)) < 2:
            raise InputError(
                f"{source} has one class to train on, {self.classes[trained[0]]!r}, and needs two or more. "
                "If the labels are in a CSV file, give that file as data.source."
            )
        for name, rows in self.splits.items():
            if unknown := self.class_names(np.setdiff1d(self.labels[rows], trained)):
                raise InputError(
                    f"{source}: the {name} split has classes that train lacks: {some(unknown)}. "
                    "Give each class the same name in every split."
                )

    def class_names(self, labels: Iterable[Any]) -> list[str]:
        return [self.classes[label] for label in labels]


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def printable(text: str) -> str:
    """Valid UTF-8. A file's name may hold other bytes, which are then written as in `caf\\xe9`."""
    return re.sub("[\ud800-\udfff]", lambda found: f"\\x{ord(found[0]) % 256:02x}", text)


def distinct(classes: Sequence[str]) -> tuple[str, ...]:
    """A source's own class names, with its number after any that repeats (ImageNet has two cranes)."""
    names = [unicodedata.normalize("NFC", printable(str(name))) for name in classes]
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names))


def _numbered(
    values: Sequence[str], names: Sequence[str] | None = None
) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    # macOS writes é as two code points, other systems as one.
    composed = {value: unicodedata.normalize("NFC", printable(value)) for value in set(values)}
    if names is None:
        names = sorted(set(composed.values()))
        if all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
            names = sorted(names, key=int)
    number = {name: position for position, name in enumerate(names)}
    return tuple(names), np.array([number[composed[value]] for value in values], dtype=np.int64)
