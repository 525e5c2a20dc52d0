"""The images and labels of a torch data set, read through its subsets, joins and wrappers."""

import hashlib
import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raysearch.api import live_parts
from raysearch.api.live_images import as_label, as_png, image_and_label, is_same_image
from raysearch.api.live_transforms import Statistics, without_random_steps
from raysearch.errors import InputError

REPEATED_READS = 200
"""So many items are read twice, to find random steps. So is any item that draws from a global generator."""
Row = tuple[bytes, int | str]


class Relabelled(Exception):
    """A wrapper changes the labels of what it wraps, so the names of those classes do not hold."""


class RandomImages(InputError):
    """Two reads of an item differ."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(
            f"The {type(dataset).__name__} has a random transform: two reads of an item differ, so its test "
            "images would be augmented. Give it with the transform that you test with, or with none. "
            "Augmentations go under `augment`."
        )


@dataclass(frozen=True)
class _Visit:
    """What a data set, or a part of it, gave for the item that is being read."""

    classes: list[str]
    statistics: Statistics | None
    label: Any


class _WatchedPart:
    """Stands for a part, and notes when an item comes from it."""

    def __init__(self, part: Any, copy: Any, visits: list[_Visit]) -> None:
        self._copy = copy
        self._visits = visits
        self._classes = live_parts.stated_classes(part)
        self._statistics = live_parts.stated_normalisation(part)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._copy, name)

    def __len__(self) -> int:
        return len(self._copy)

    def __getitem__(self, number: Any) -> Any:
        item = self._copy[number]
        self._visits.append(_Visit(self._classes, self._statistics, image_and_label(item)[1]))
        return item


def rows(dataset: Any, classes: list[str]) -> Iterator[Row]:
    """Each image as a file's content, with its label: a position in `classes`, if there are any.

    Raises:
        Relabelled: There are `classes`, and they do not name its labels.
    """
    is_plain = not (getattr(dataset, "transform", None) or getattr(dataset, "target_transform", None))
    if type(dataset).__name__ == "ImageFolder" and is_plain:
        numbers = _Numbers(dataset, classes)
        return ((Path(file).read_bytes(), numbers.of(label, [])) for file, label in dataset.samples)
    reader = _Reader(dataset, classes)
    return reader.by_index() if live_parts.is_indexed(dataset) else reader.by_iterating()


def check_fixed(dataset: Any, reader: Any) -> None:
    """Raise `RandomImages` if any of the first items differs from one read to the next."""
    if not len(dataset):
        return
    for read in range(REPEATED_READS):
        number = read % len(dataset)
        first, _ = image_and_label(reader[number])
        second, _ = image_and_label(reader[number])
        if not is_same_image(first, second):
            raise RandomImages(dataset)


class _Numbers:
    """Turns a label into the position of its class's name."""

    def __init__(self, dataset: Any, classes: list[str]) -> None:
        self._classes = classes
        self._positions = {name: position for position, name in enumerate(classes)}
        self._lists = live_parts.class_lists(dataset)
        self._is_uniform = all(names == classes for names in self._lists)
        self._dataset = type(dataset).__name__

    def of(self, label: int | str, visits: list[_Visit]) -> int | str:
        if not self._classes:
            return label
        named = [visit for visit in visits if visit.classes]
        if isinstance(label, str):
            if label not in self._positions:
                raise Relabelled
            return self._positions[label]
        inner_label = named[-1].label if named else None
        if isinstance(inner_label, int | np.integer | torch.Tensor) and inner_label != label:
            raise Relabelled
        if self._is_uniform:
            return label
        if not named and any(names != self._lists[0] for names in self._lists):
            raise InputError(
                f"The parts of the {self._dataset} have different classes, and one of its items comes from "
                "none of them. Give every part a list of `classes`."
            )
        names = named[-1].classes if named else self._lists[0]
        if not 0 <= label < len(names):
            raise Relabelled
        return self._positions[names[label]]


class _Reader:
    """Reads a copy that has no random steps. The user's own objects are not changed."""

    def __init__(self, dataset: Any, classes: list[str]) -> None:
        self._dataset = dataset
        self._numbers = _Numbers(dataset, classes)
        self._visits: list[_Visit] = []
        self._left_out: list[str] = []
        self._statistics = live_parts.normalisation(dataset)
        self._copy = self._watched(dataset)
        if self._left_out:
            logging.getLogger("raysearch").warning(
                "The images of the %s are read without its random steps (%s), and crops take the centre.",
                type(dataset).__name__,
                ", ".join(dict.fromkeys(self._left_out)),
            )

    def by_index(self) -> Iterator[Row]:
        check_fixed(self._dataset, self._copy)
        for number in range(len(self._dataset)):
            self._visits.clear()
            generators = _generator_states()
            item = self._copy[number]
            row = self._row(number, item)
            if _generator_states() != generators:
                again = self._copy[number]
                if not is_same_image(image_and_label(item)[0], image_and_label(again)[0]):
                    raise RandomImages(self._dataset)
            yield row

    def by_iterating(self) -> Iterator[Row]:
        """A second pass must give the same images, in any order, or none."""
        digests = set()
        for row in self._one_pass():
            digests.add(hashlib.sha256(row[0]).digest())
            yield row
        for _, (image, _) in zip(range(REPEATED_READS), self._one_pass(), strict=False):
            if hashlib.sha256(image).digest() not in digests:
                raise RandomImages(self._dataset)

    def _one_pass(self) -> Iterator[Row]:
        self._visits.clear()
        for number, item in enumerate(self._copy):
            yield self._row(number, item)
            self._visits.clear()

    def _row(self, number: int, item: Any) -> Row:
        where = f"Item {number} of the {type(self._dataset).__name__}"
        image, label = image_and_label(item)
        if image is None:
            raise InputError(f"{where} should be an image and its label, or a dict of `image` and `label`.")
        statistics = next((visit.statistics for visit in self._visits if visit.statistics), None)
        has_reached_a_part = len(self._visits) > live_parts.is_indexed(self._dataset)
        if statistics is None and not has_reached_a_part:
            statistics = self._statistics
        return as_png(image, statistics, where), self._numbers.of(as_label(label, where), self._visits)

    def _watched(self, dataset: Any) -> Any:
        copy = dataset
        if hasattr(dataset, "__dict__") and not live_parts.is_hugging_face(dataset):
            copy = object.__new__(type(dataset))  # `copy.copy` recurses on a wrapper that has `__getattr__`.
            vars(copy).update({name: self._attribute(value) for name, value in vars(dataset).items()})
        return _WatchedPart(dataset, copy, self._visits) if live_parts.is_indexed(dataset) else copy

    def _attribute(self, value: Any) -> Any:
        if live_parts.is_dataset(value):
            return self._watched(value)
        if live_parts.is_join(value):
            return [self._watched(part) for part in value]
        return without_random_steps(value, self._left_out)


def _generator_states() -> tuple[Any, ...]:
    numpy_state: Any = np.random.get_state()
    torch_state = torch.get_rng_state().numpy().tobytes()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:], torch_state
