"""A source's images in a fixed order, and its splits, made where they are missing."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from raysearch.data.classes import choose_classes
from raysearch.data.holdout import for_audit
from raysearch.data.images import Files
from raysearch.data.index import ImageIndex, some
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.tasks.detection.data.annotations import Annotations, key_of_file


def index_images(found: Annotations) -> ImageIndex:
    """Sorts the images by name, so that all layouts split alike. Each counts for its rarest class."""
    found.images.sort(key=lambda image: (key_of_file(image.path), image.path))
    sizes = Counter(box.name for image in found.images for box in image.boxes)
    order = {name: label for label, name in enumerate(found.classes)}
    rarest = [
        min(((sizes[box.name], order[box.name]) for box in image.boxes), default=(0, len(order)))[1]
        for image in found.images
    ]
    names = np.array([image.split or "train" for image in found.images])
    splits = {str(name): np.flatnonzero(names == name) for name in np.unique(names)}
    files = Files(Path(), [os.path.abspath(image.path) for image in found.images])
    return ImageIndex(
        files,
        np.array(rarest, np.int64),
        (*found.classes, "images without objects"),
        splits,
        has_one_class_each=False,
    )


def name_classes(found: Annotations, settings: Data) -> None:
    """Join the spellings of one class, and give the classes the order of `data.classes`."""
    sizes = Counter(box.name for image in found.images for box in image.boxes)
    names, of_label, notes = choose_classes({name: sizes[name] for name in found.classes}, settings)
    ids = {
        of_label.get(name, name): number
        for name, number in zip(found.classes, found.category_ids, strict=False)
    }
    found.classes = names
    found.category_ids = [ids[name] for name in names] if ids.keys() >= set(names) else []
    found.warnings += notes
    rename_boxes(found, of_label)


def rename_boxes(found: Annotations, of_label: Mapping[str, str]) -> None:
    if any(label != name for label, name in of_label.items()):
        for image in found.images:
            image.boxes[:] = [box._replace(name=of_label[box.name]) for box in image.boxes]


def checked_index(found: Annotations, settings: Data, audit: bool) -> ImageIndex:
    index = index_images(found)
    for split, names in settings.splits:
        if names and split not in {image.split for image in found.images}:
            raise InputError(
                f"data.splits.{split}: {settings.source} has no folder or list called {names[0]}."
            )
    if audit:
        index = for_audit(index, settings)
    else:
        _check_splits(found, index, settings.source)
    return index


def _check_splits(found: Annotations, index: ImageIndex, source: str) -> None:
    if "train" not in index.splits:
        raise InputError(f"{source} has no training images. It needs a `train` split, or no splits.")
    if twice := [path for path, times in Counter(image.path for image in found.images).items() if times > 1]:
        origins = " and ".join(image.origin for image in found.images if image.path == twice[0])
        raise InputError(
            f"{source} lists images twice: {some(twice, 3)}. The first is in {origins}. Keep it in one; "
            "missing splits are made."
        )
    used = {
        split: {box.name for row in rows for box in found.images[row].boxes}
        for split, rows in index.splits.items()
    }
    for split, names in used.items():
        if unknown := sorted(names - used["train"]):
            file = next(image.path for image in found.images for box in image.boxes if box.name == unknown[0])
            raise InputError(
                f"{source}: the {split} split has classes that train lacks: {some(unknown)}, "
                f"as in the boxes of {file}. Give each class the same name in every split."
            )
