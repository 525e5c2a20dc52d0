"""What every kind of source is read into: its images, labels and splits, with nothing decoded yet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.images import Images, Rows
from raysearch.errors import InputError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class DataAbsent(InputError):
    """The data is not on this machine yet. A search can be planned without it."""


@dataclass
class ImageIndex:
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
        return cls(images, numbers, classes, rows, None if groups is None else _numbered(groups)[1])

    def check(self, source: str) -> None:
        """Refuse what cannot be learnt from, and note what looks like a mistake."""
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
        self.warnings += near_twins(self.classes)

    def class_names(self, labels: Iterable[Any]) -> list[str]:
        return [self.classes[label] for label in labels]


def near_twins(classes: Iterable[str]) -> Iterator[str]:
    """A warning for each class whose name looks like another's."""
    spellings: dict[str, str] = {}
    for name in classes:
        if (other := spellings.setdefault(_plain(name), name)) != name:
            yield f"{other!r} and {name!r} are counted as two classes."


def some(names: Sequence[str], limit: int = 5) -> str:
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


def _plain(name: str) -> str:
    """Without what a slip of the hand or a spreadsheet changes."""
    spaced = " ".join(unicodedata.normalize("NFKC", name).split())
    visible = "".join(filter(str.isprintable, spaced)).casefold().rstrip(".")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", visible)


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
