"""COCO's JSON: one file for all images, or one for each split."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.data.index import DataAbsent, some
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import (
    Annotation,
    Annotations,
    Box,
    class_name,
    numbers,
    read_bytes,
    split_in,
)

JSON_BYTES = 4 * 2**30
OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
"""How the files start that come with COCO and hold no object boxes."""
USUAL_NAME = re.compile(r"instances_|_annotations|(train|val|valid|test)\.json")
SHAPE = "It should hold lists of `images`, `annotations` and `categories`."


def read_preset(root: str | None) -> Annotations:
    """COCO 2017, with `val2017` to test on: the boxes of `test2017` are not public."""
    files = {"annotations/instances_train2017.json": "train", "annotations/instances_val2017.json": "test"}
    for folder in [Path(root), Path(root, "coco")] if root else []:
        if all((folder / name).is_file() for name in files):
            return _read({str(folder / name): split for name, split in files.items()}, folder, None)
    raise DataAbsent(
        "COCO is not downloaded for you. Set data.root to the folder that holds train2017/, val2017/ and "
        "annotations/instances_*2017.json."
    )


def read_file(file: Path, images: str | None) -> Annotations:
    is_inside = file.parent.name.lower() == "annotations"
    return _read({str(file): None}, file.parent.parent if is_inside else file.parent, images)


def found_among(files: list[str]) -> list[str]:
    """One that is empty or cut short counts if its name says so, or its split would vanish unnoticed."""
    names = {file: os.path.basename(file).lower() for file in files}
    return [
        file
        for file, name in names.items()
        if name.endswith(".json") and not name.startswith(OTHER_TASKS)
        if USUAL_NAME.match(name) or b'"annotations"' in read_bytes(file, JSON_BYTES)
    ]


def read_folder(root: Path, files: list[str], images: str | None, named: Mapping[str, str]) -> Annotations:
    splits = {file: split_in(os.path.splitext(os.path.relpath(file, root))[0], named) for file in files}
    return _read(splits, root, images)


def _read(splits: dict[str, str | None], root: Path, images: str | None) -> Annotations:
    found: list[Annotation] = []
    ids: dict[str, Any] = {}
    for file, split in splits.items():
        try:
            document = json.loads(read_bytes(file, JSON_BYTES))
            names = _categories(document, file)
            found += _images(document, names, file, split, _image_folder(document, Path(file), root, images))
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError) as error:
            what = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{file} is not COCO JSON ({what}). {SHAPE}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} cannot be read as JSON: {error}") from None
        ids = {name: number for number, name in names.items()} | ids
    are_numbers = all(type(number) is int for number in ids.values()) and len({*ids.values()}) == len(ids)
    classes = sorted(ids, key=ids.__getitem__ if are_numbers else str)
    return Annotations(found, classes, [ids[name] for name in classes] if are_numbers else [])


def _categories(document: Any, file: str) -> dict[Any, str]:
    """A name that repeats gets its id: Roboflow adds a parent category, which may have a class's name."""
    names = {
        each["id"]: class_name("" if each["name"] is None else each["name"])
        for each in document["categories"]
    }
    if len(names) < len(document["categories"]):
        raise InputError(f"{file} gives two of its `categories` the same id.")
    times = Counter(names.values())
    return {number: name if times[name] == 1 else f"{name} ({number})" for number, name in names.items()}


def _file_name(image: Any) -> str:
    return str(image["file_name"]).replace("\\", "/")


def _image_folder(document: Any, file: Path, root: Path, images: str | None) -> Path:
    own = file.stem.removeprefix("instances_")
    bases = [Path(images)] if images else [file.parent, root]
    folders = [base / inner for inner in (own, f"images/{own}", "", "images", "data") for base in bases]
    names = [_file_name(image) for image in document["images"][:20]]
    for folder in folders:
        if not names or any(os.path.isfile(folder / name) for name in names):
            return folder
    raise InputError(
        f"{file} lists {names[0]}, which is not under {bases[-1]}. Set data.images to its folder."
    )


def _images(
    document: Any, names: dict[Any, str], file: str, split: str | None, folder: Path
) -> list[Annotation]:
    by_id = {}
    for image in document["images"]:
        sides = [image.get(key) or 0 for key in ("width", "height")]
        width, height = numbers(sides, 2, f"{file}: the size of {_file_name(image)}")
        by_id[image["id"]] = Annotation(
            os.path.normpath(folder / _file_name(image)), split, [], (width, height)
        )
    if len(by_id) < len(document["images"]):
        raise InputError(f"{file} gives two of its `images` the same id.")
    for key, known, listed in (("category_id", names, "categories"), ("image_id", by_id, "images")):
        if unknown := {repr(each[key]) for each in document["annotations"] if each[key] not in known}:
            raise InputError(
                f"{file} has boxes whose {key} is not among its `{listed}`: {some(sorted(unknown))}."
            )
    for each in document["annotations"]:
        image = by_id[each["image_id"]]
        left, top, width, height = numbers(each["bbox"], 4, f"{file}: a `bbox` of {image.path}")
        area, is_crowd = float(each.get("area") or math.nan), bool(int(each.get("iscrowd") or 0))
        image.boxes.append(
            Box((left, top, left + width, top + height), names[each["category_id"]], area, is_crowd)
        )
    return list(by_id.values())
