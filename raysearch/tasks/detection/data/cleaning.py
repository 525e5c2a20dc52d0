"""From boxes as a file gives them to boxes in pixels of the upright image, and inside it."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.data.decode import orientation_of
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.annotations import BOX, Annotation

DIGITS = 2
"""Corners are rounded to a hundredth of a pixel, so that YOLO's fractions give the same as pixels."""
OVERHANG = 1.02
"""A box that reaches this little over a side was still drawn within it."""
SENTENCES = {
    "flat": "Boxes without area are dropped",
    "outside": "Boxes outside their image are dropped",
    "clipped": "Boxes that reach over their image's edge are clipped",
    "turned": "Images that were labelled before their EXIF rotation have their boxes turned with them",
    "resized": "Images that were resized after labelling have their boxes scaled with them",
}


class Cleaner:
    """Keeps the names of the images whose boxes it changed."""

    def __init__(self, classes: Sequence[str], images: Sequence[Annotation], settings: Data) -> None:
        """`images` are all those of the source."""
        self._scales = settings.conventions.scales_boxes
        self._images = images
        self._labels = {name: label for label, name in enumerate(classes)}
        self._changed: dict[str, list[str]] = defaultdict(list)

    def boxes(self, image: Annotation, width: int, height: int) -> NDArray[Any]:
        """Of `BOX`. The sides are those of the upright image."""
        rows = [
            (box.corners, box.area, self._labels[box.name], box.crowd, box.difficult) for box in image.boxes
        ]
        boxes = np.array(rows, BOX)
        sides = np.array([width, height] * 2)
        # A rectangle may have been dragged from any of its corners.
        corners = np.sort(boxes["corners"].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        in_pixels = np.array([not box.in_fractions for box in image.boxes], bool)
        given = corners * sides
        given[in_pixels], scale = self._upright(image, corners[in_pixels], width, height)
        boxes["area"] *= scale
        given = given.round(DIGITS)
        inside = given.clip(0, sides) + 0.0  # Adding 0 turns −0 into 0.
        had_area, has_area = ((corners[:, 2:] > corners[:, :2]).all(1) for corners in (given, inside))
        is_clipped = has_area & (given != inside).any(1)
        for fault, marks in (("flat", ~had_area), ("outside", had_area & ~has_area), ("clipped", is_clipped)):
            self._changed[fault] += [image.path] * int(marks.sum())
        boxes["corners"] = inside
        box_area = (inside[:, 2:] - inside[:, :2]).prod(1)
        boxes["area"] = np.where(boxes["area"] > 0, boxes["area"], box_area).round(2 * DIGITS)
        kept: NDArray[Any] = boxes[has_area]
        return kept

    def warnings(self) -> Iterator[str]:
        for fault, sentence in SENTENCES.items():
            if paths := self._changed[fault]:
                names = list(dict.fromkeys(map(os.path.basename, paths)))
                yield f"{sentence} ({len(paths):,}): {some(names)}."

    def _upright(
        self, image: Annotation, corners: NDArray[Any], width: int, height: int
    ) -> tuple[NDArray[Any], float]:
        """The corners on the image as a viewer shows it, and how much that scales their areas.

        They are taken to lie on an image of the stated size. If that is the sideways one of the stored
        pixels, the tool may still have shown the image upright.
        """
        if not (image.size and all(image.size)) or image.size == (width, height):
            return corners, 1.0
        across, down = image.size
        is_sideways = (across - down) * (width - height) < 0
        turn = orientation_of(image.path) if is_sideways else 1
        if not self._scales and (image.size != (height, width) or turn < 5):
            return corners, 1.0
        if turn >= 5:
            across, down = down, across
            if len(corners) and not image.is_upright and (_evidence(image) or self._usual_way) == "stored":
                self._changed["turned"].append(image.path)
                corners = _turned(corners, turn, across, down)
        elif is_sideways and abs(across / down - height / width) < 0.02 and len(corners):
            return self._on_swapped_sides(image, corners, width, height), 1.0
        if (across, down) != (width, height):
            self._changed["resized"].append(image.path)
        return corners * ([width / across, height / down] * 2), width * height / (across * down)

    @cached_property
    def _usual_way(self) -> str:
        """For boxes that fit either way: how most of the source's other rotated images were labelled."""

        def votes(way: str) -> Iterator[bool]:
            paths = (image.path for image in self._images if _evidence(image) == way)
            return (True for path in paths if orientation_of(path) >= 5)

        upright = sum(votes("upright"))
        return "upright" if upright > sum(islice(votes("stored"), upright)) else "stored"

    @staticmethod
    def _on_swapped_sides(image: Annotation, corners: NDArray[Any], width: int, height: int) -> NDArray[Any]:
        """Some tools swap the stated width and height. Otherwise it was turned, who knows which way."""
        if image.size == (height, width) and (corners <= [width + 1, height + 1] * 2).all():
            return corners
        raise InputError(
            f"{image.path} is {width}×{height}, and its boxes were drawn on an image that lay the other way. "
            "Turn it back, or label it again."
        )


def _evidence(image: Annotation) -> str | None:
    """`stored` if the boxes fit only the stated size, and `upright` if only that size turned."""
    if not (image.size and image.boxes):
        return None
    reach = np.array([box.corners for box in image.boxes]).reshape(-1, 2).max(0)
    as_stated, turned = (
        bool((reach <= np.multiply(size, OVERHANG)).all()) for size in (image.size, image.size[::-1])
    )
    if as_stated == turned:
        return None
    return "stored" if as_stated else "upright"


def _turned(corners: NDArray[Any], orientation: int, width: float, height: float) -> NDArray[Any]:
    """From the stored pixels to the upright image, which has these sides."""
    top, left, bottom, right = corners.T  # Each of these orientations first swaps the axes.
    left, right = (width - right, width - left) if orientation in (6, 7) else (left, right)
    top, bottom = (height - bottom, height - top) if orientation in (7, 8) else (top, bottom)
    return np.stack([left, top, right, bottom], axis=1)
