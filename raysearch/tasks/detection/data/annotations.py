"""What every layout is read into: each image's file, split and boxes, with no image opened yet."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from raysearch.data.index import printable
from raysearch.data.sources import split_lists
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.split_lists import ImageList
from raysearch.data.sources.split_names import SplitNames
from raysearch.errors import InputError
from raysearch.upgrade import DataConventions

BOX = np.dtype([("corners", "<f8", 4), ("area", "<f8"), ("label", "<i8"), ("crowd", "?"), ("difficult", "?")])
"""`corners` are left, top, right and bottom. `area` sorts objects by size, and is NaN for the box's own."""


class Box(NamedTuple):
    corners: tuple[float, ...]
    name: str
    """Of its class."""
    area: float = math.nan
    crowd: bool = False
    difficult: bool = False
    in_fractions: bool = False
    """Whether the corners are shares of the upright image's sides, and not pixels."""


@dataclass(frozen=True)
class Annotation:
    path: str
    """Of the image."""
    split: str | None
    origin: str
    """The list, file or folder that gives the split."""
    boxes: list[Box]
    size: tuple[float, float] | None = None
    """The width and height that the label file states."""
    is_upright: bool = False
    """Whether the boxes are known to be drawn after the EXIF rotation, whatever size is stated."""


@dataclass
class Annotations:
    images: list[Annotation]
    classes: list[str]
    category_ids: list[int] = field(default_factory=list)
    """A COCO file's own number for each class."""
    warnings: list[str] = field(default_factory=list)
    files_used: set[str] = field(default_factory=set)
    """Those of its `Source`."""


@dataclass(frozen=True)
class Source:
    """What every reader is given."""

    root: Path
    """An absolute folder."""
    files: list[str]
    """All below it, or none if the source is one file."""
    finder: Finder
    """Of the images there, or in `data.images`."""
    names: SplitNames
    conventions: DataConventions
    files_used: set[str] = field(default_factory=set)
    """The readers add the label files and lists that they use, and the images that those name."""

    def read_lists(self, files: Iterable[Path]) -> tuple[list[ImageList], list[str]]:
        """Those of the files that list images, and warnings."""
        lists, warnings = split_lists.read_lists(files, self.finder, self.names)
        self.files_used.update(file for listed in lists for file in (listed.origin, *listed.images))
        return lists, warnings


def class_name(value: Any) -> str:
    return unicodedata.normalize("NFC", printable(str(value))).replace("\N{NO-BREAK SPACE}", " ").strip()


def numbers(values: Iterable[Any], count: int, where: str) -> tuple[float, ...]:
    """Raises `InputError` unless there are `count` finite ones."""
    given = list(values)
    try:
        found = tuple(map(float, given))
    except (TypeError, ValueError, OverflowError):
        found = ()
    if len(found) != count or not all(map(math.isfinite, found)):
        raise InputError(f"{where} should be {count} numbers, and is {str(given)[:80]}.")
    return found


def around_rotated(corners: Sequence[float], degrees: float) -> tuple[float, ...]:
    """The upright box around one that is rotated about its centre."""
    if not degrees:
        return tuple(corners)
    left, top, right, bottom = corners
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top)
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    return from_centre(x, y, width * cos + height * sin, width * sin + height * cos)


def from_centre(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def key_of_file(path: str) -> str:
    """What an image and its label file have in common."""
    return unicodedata.normalize("NFC", PurePath(path).stem)
