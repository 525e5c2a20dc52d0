"""Match the files of a corruption folder to the test images that they show."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np


def match_files(
    by_class: list[list[str]], labels: np.ndarray, origin: np.ndarray, files: Sequence[str]
) -> tuple[list[int], bool]:
    """Find the corrupted file of each test image.

    Args:
        by_class: The sorted file names of each class in the corruption folder.
        labels: The test images' classes, as N integers.
        origin: Each test image's position in its source.
        files: The test images' own file names, if they have any.

    Returns:
        Each test image's position among its class's file names, and whether those files are known to show the
        test images. Only matching names prove that: unrelated sets often have equal class sizes.
    """
    stems = [{_stem(name): position for position, name in enumerate(names)} for names in by_class]
    if named := _look_up(stems, labels, map(_stem, files)):
        return named, True
    # Numbers that start again in each class are not positions in the source.
    are_distinct = len(set().union(*stems)) == sum(map(len, by_class))
    if are_distinct and (numbered := _look_up(stems, labels, map(str, origin))):
        # An image without a file name is identified by its position. That proves nothing if the source is
        # sorted by class, since such numbers fit any set with the same class sizes.
        changes = int(np.count_nonzero(np.diff(labels[np.argsort(origin)])))
        return numbered, not files and changes >= len(np.unique(labels))

    is_whole = np.bincount(labels, minlength=len(by_class)).tolist() == list(map(len, by_class))
    in_order = [np.argsort(list(map(_natural, names))).tolist() for names in by_class]
    positions, taken = [0] * len(labels), Counter[int]()
    for image in np.argsort(origin) if is_whole else range(len(labels)):
        label, of_class = labels[image], in_order[labels[image]]
        positions[image] = of_class[taken[label]] if taken[label] < len(of_class) else taken[label]
        taken[label] += 1
    return positions, False


def _look_up(stems: list[dict[str, int]], labels: np.ndarray, keys: Iterable[str]) -> list[int]:
    """Return each key's position in its class, or an empty list unless every image has its own file."""
    wanted = list(zip(labels.tolist(), keys, strict=False))
    if len(set(wanted)) < len(labels) or any(key not in stems[label] for label, key in wanted):
        return []
    return [stems[label][key] for label, key in wanted]


def _stem(name: str) -> str:
    """Drop the extension and leading zeros, so that `007.png` matches `7.jpg`."""
    stem = PurePath(name).stem
    return str(int(stem)) if stem.isdecimal() else stem


def _natural(name: str) -> str:
    """A key by which `2.png` comes before `10.png`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
