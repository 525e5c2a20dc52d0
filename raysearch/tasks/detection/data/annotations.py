"""What every layout is read into: each image's file, split and boxes, with no image opened yet."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from raysearch.data.index import SPLIT_NAMES, printable
from raysearch.errors import InputError

BOX = np.dtype([("corners", "<f8", 4), ("area", "<f8"), ("label", "<i8"), ("crowd", "?"), ("difficult", "?")])
"""`corners` are left, top, right and bottom. `area` sorts objects by size, and is NaN for the box's own."""
LIST_BYTES = 64 * 2**20
"""The most that is read of any label file but a COCO JSON."""


class Box(NamedTuple):
    corners: tuple[float, ...]
    name: str
    """Of its class."""
    area: float = math.nan
    crowd: bool = False
    difficult: bool = False


@dataclass(frozen=True)
class Annotation:
    path: str
    """Of the image."""
    split: str | None
    boxes: list[Box]
    size: tuple[float, float] | None = None
    """The width and height that the label file states."""


@dataclass
class Annotations:
    images: list[Annotation]
    classes: list[str]
    category_ids: list[int] = field(default_factory=list)
    """A COCO file's own number for each class."""
    in_fractions: bool = False
    """Whether corners are shares of the image's sides, and not pixels."""
    warnings: list[str] = field(default_factory=list)


def class_name(value: Any) -> str:
    return unicodedata.normalize("NFC", printable(str(value))).strip()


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


def read_bytes(path: str, limit: int = LIST_BYTES) -> bytes:
    if os.path.getsize(path) > limit:
        raise InputError(f"{path} is over the limit of {limit // 2**20:,} MB for such a file.")
    return Path(path).read_bytes()


def read_text(path: str) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return text


def read_lines(path: str) -> list[str]:
    """Those that are not blank."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def split_in(path: str, named: Mapping[str, str]) -> str | None:
    """The split that a path within the source names, as `valid/a.xml` and `instances_val2017` do.

    `named` is `data.splits`, which goes first. The innermost name counts.
    """
    parts = [part.removeprefix("instances_") for part in PurePath(path).parts[::-1]]
    if found := [named[part] for part in parts if part in named]:
        return found[0]
    words = (word for part in parts for word in re.findall("[a-z]+", part.lower()))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def key_of_file(path: str) -> str:
    """What an image and its label file have in common."""
    return unicodedata.normalize("NFC", PurePath(path).stem)
