"""Which file of a corruption folder shows which test image."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np


def match_files(
    by_class: list[list[str]], labels: np.ndarray, origin: np.ndarray, files: Sequence[str]
) -> tuple[list[int], bool]:
    """For each test image, a position among its class's file names; and whether that is known to be its own.

    `origin` is each image's position in its source, and `files` has the test images' own names, if any.
    """
    stems = [{_stem(name): position for position, name in enumerate(names)} for names in by_class]
    are_distinct = len(set().union(*stems)) == sum(map(len, by_class))
    # Numbers that start again in each class are not positions in the source.
    for keys in filter(None, [list(map(_stem, files)), list(map(str, origin)) if are_distinct else []]):
        if all(key in stems[label] for key, label in zip(keys, labels, strict=True)):
            return [stems[label][key] for key, label in zip(keys, labels, strict=True)], True

    is_whole = np.bincount(labels, minlength=len(by_class)).tolist() == list(map(len, by_class))
    in_order = [np.argsort(list(map(_natural, names))).tolist() for names in by_class]
    positions, taken = [0] * len(labels), Counter[int]()
    for image in np.argsort(origin) if is_whole else range(len(labels)):
        label, own = labels[image], in_order[labels[image]]
        positions[image] = own[taken[label]] if taken[label] < len(own) else taken[label]
        taken[label] += 1
    return positions, is_whole


def _stem(name: str) -> str:
    """`007.png` and `7.jpg` are one image."""
    stem = PurePath(name).stem
    return str(int(stem)) if stem.isdecimal() else stem


def _natural(name: str) -> str:
    """A key by which `2.png` comes before `10.png`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
