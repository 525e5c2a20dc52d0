"""COCO's JSON: one file for all images, or one for each split."""

import codecs
import json
import math
import mmap
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from raysearch.data.index import DataAbsent, some
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.split_lists import Placed, lists_among, place
from raysearch.data.sources.split_names import SplitNames, looks_like_split
from raysearch.data.sources.text import check_size
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import (
    Annotation,
    Annotations,
    Box,
    Source,
    around_rotated,
    class_name,
    numbers,
)
from raysearch.upgrade import DataConventions

JSON_BYTES = 2 * 2**30
OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
"""How the files start that come with COCO and hold no object boxes."""
USUAL_NAME = re.compile(r"instances_|_annotations|(train|val|valid|test)\.json")
MARK = b'"annotations"'
SPLIT_MARK = rb'"annotations"|"file_name"|\A\Z'
SHAPE = "It should hold lists of `images`, `annotations` and `categories`."


class _Image(TypedDict, total=False):
    id: Any
    file_name: Any
    width: Any
    height: Any
    split: Any
    subset: Any


class _Object(TypedDict, total=False):
    image_id: Any
    category_id: Any
    bbox: Any
    area: Any
    iscrowd: Any
    attributes: Any
    segmentation: msgspec.Raw


class _Document(TypedDict, total=False):
    """Only these keys are decoded, and the objects one at a time. Their outlines are most of a file."""

    info: Any
    images: list[_Image]
    categories: list[dict[str, Any]]
    annotations: list[msgspec.Raw]


def read_preset(root: str | None, conventions: DataConventions) -> Annotations:
    """COCO 2017, with `val2017` to test on: the boxes of `test2017` are not public."""
    files = {"annotations/instances_train2017.json": "train", "annotations/instances_val2017.json": "test"}
    for folder in [Path(root).absolute(), Path(root, "coco").absolute()] if root else []:
        if all((folder / name).is_file() for name in files):
            source = Source(folder, [], Finder(folder), SplitNames({}), conventions)
            return read(source, {str(folder / name): split for name, split in files.items()})
    raise DataAbsent(
        "COCO is not downloaded for you. Set data.root to the folder that holds train2017/, val2017/ and "
        "annotations/instances_*2017.json."
    )


def found_among(files: list[str]) -> list[str]:
    """One that is empty or cut short counts if its name says so, or its split would vanish unnoticed."""
    names = {file: os.path.basename(file).lower() for file in files}
    return [
        file
        for file, name in names.items()
        if name.endswith(".json") and not name.startswith(OTHER_TASKS)
        if USUAL_NAME.match(name) or re.search(SPLIT_MARK if looks_like_split(name) else MARK, _content(file))
    ]


def read(source: Source, splits: Mapping[str, str | None]) -> Annotations:
    """`splits` has the files, each with the split that its path names."""
    images: list[Annotation] = []
    ids: dict[str, Any] = {}
    parents: set[str] = set()
    for file, split in splits.items():
        with _blaming(file):
            document = msgspec.json.decode(_content(file), type=_Document)
            objects = document.get("annotations", []) if split == "test" else document["annotations"]
            names, file_parents = _categories(document, file, source.conventions)
            by_id = _images(document, file, split, source)
            _add_boxes(by_id, objects, names, file)
        images += by_id.values()
        source.files_used.update([file], (image.path for image in by_id.values()))
        ids = {name: number for number, name in names.items()} | ids
        parents = parents | file_parents
    for name in parents - {box.name for image in images for box in image.boxes}:
        del ids[name]
    are_numbers = all(type(number) is int for number in ids.values()) and len({*ids.values()}) == len(ids)
    classes = sorted(ids, key=ids.__getitem__ if are_numbers else str)
    category_ids = [ids[name] for name in classes] if are_numbers else []
    return _with_lists(Annotations(images, classes, category_ids, files_used=source.files_used), source)


def _content(file: str) -> memoryview:
    """As UTF-8. The file is mapped and not read, so that it takes no memory of its own."""
    check_size(file, JSON_BYTES)
    with open(file, "rb") as stream:
        if not (start := stream.read(4)):
            return memoryview(b"")
        content = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    if (encoding := json.detect_encoding(start)).startswith("utf-8"):
        return content[len(codecs.BOM_UTF8) :] if start.startswith(codecs.BOM_UTF8) else content
    return memoryview(str(content, encoding, "replace").encode())


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{file} has more boxes than fit in memory. Give a part of it.") from None
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        what = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{file} is not COCO JSON ({what}). {SHAPE}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        byte = re.search(r"byte (\d+)", str(error))
        near = bytes(_content(file)[max(int(byte[1]) - 30, 0) :][:50]) if byte else b""
        advice = (
            " JSON has no NaN or Infinity: write a number, or null."
            if re.search(b"NaN|Infinity", near)
            else ""
        )
        shown = f", near {near.decode(errors='replace')!r}" if near else ""
        raise InputError(f"{file} cannot be read as JSON: {error}{shown}.{advice}") from None


def _categories(
    document: _Document, file: str, conventions: DataConventions
) -> tuple[dict[Any, str], set[str]]:
    """The names by id, and those that are classes only if they have boxes: parents, and the background.

    Roboflow starts with a parent of all the others, which may have a class's name. A name that repeats
    otherwise gets its id.
    """
    categories = document["categories"]
    names = {
        category["id"]: class_name("" if category["name"] is None else category["name"])
        for category in categories
    }
    if len(names) < len(categories):
        raise InputError(f"{file} gives two of its `categories` the same id.")
    parent_of = {category["id"]: class_name(category.get("supercategory")) for category in categories}
    children = Counter(parent_of.values())
    parents = {
        number
        for number, name in names.items()
        if (children[name] and parent_of[number] != name) or name.strip("_").lower() == "background"
        if conventions.drops_parent_categories
    }
    times = Counter(name for number, name in names.items() if number not in parents)
    names = {
        number: name if times[name] + (number in parents) == 1 else f"{name} ({number})"
        for number, name in names.items()
    }
    return names, {names[number] for number in parents}


def _images(document: _Document, file: str, split: str | None, source: Source) -> dict[Any, Annotation]:
    stem = Path(file).stem.removeprefix("instances_")
    folder = source.finder.root
    bases = [Path(file).parent, folder] if folder == source.root else [folder]
    homes = [base / inner for inner in (stem, f"images/{stem}", "", "images", "data") for base in bases]
    stated = [str(image["file_name"]) for image in document["images"]]
    found = source.finder.find(stated, file, homes)
    if split == "test" and not document.get(
        "annotations"
    ):  # It is left out, so its images need not be there.
        found = [path or name for path, name in zip(found, stated, strict=True)]
    # Label Studio states the size of the stored pixels, and shows them upright.
    is_upright = isinstance(info := document.get("info"), dict) and info.get("contributor") == "Label Studio"
    by_id = {}
    for image, path in zip(document["images"], source.finder.all_found(stated, found, file), strict=True):
        sides = [image.get("width") or 0, image.get("height") or 0]
        width, height = numbers(sides, 2, f"{file}: the size of {image['file_name']}")
        placed = Placed(path, split, file)
        if key := image.get("split") or image.get("subset"):
            placed = Placed(path, source.names.within(str(key)) or split, f"{file}: {key}")
        by_id[image["id"]] = Annotation(*placed, [], (width, height), is_upright)
    if len(by_id) < len(stated):
        raise InputError(f"{file} gives two of its `images` the same id.")
    return by_id


def _add_boxes(
    by_id: Mapping[Any, Annotation], objects: list[msgspec.Raw], names: Mapping[Any, str], file: str
) -> None:
    decoder = msgspec.json.Decoder(_Object)
    unknown: dict[tuple[str, str], set[str]] = {
        ("category_id", "categories"): set(),
        ("image_id", "images"): set(),
    }
    for entry in map(decoder.decode, objects):
        if entry["category_id"] not in names:
            unknown["category_id", "categories"].add(repr(entry["category_id"]))
        elif entry["image_id"] not in by_id:
            unknown["image_id", "images"].add(repr(entry["image_id"]))
        else:
            image = by_id[entry["image_id"]]
            image.boxes.append(_box(entry, names[entry["category_id"]], image, file))
    for (key, listed), values in unknown.items():
        if values:
            raise InputError(
                f"{file} has boxes whose {key} is not among its `{listed}`: {some(sorted(values))}."
            )


def _box(entry: _Object, name: str, image: Annotation, file: str) -> Box:
    left, top, width, height = numbers(entry["bbox"], 4, f"{file}: a `bbox` of {image.path}")
    corners: tuple[float, ...] = (left, top, left + width, top + height)
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else 0  # CVAT's, in degrees.
    area, crowd, degrees = numbers(
        [entry.get("area") or 0, entry.get("iscrowd") or 0, rotation or 0],
        3,
        f"{file}: the `area`, `iscrowd` and rotation of a box of {image.path}",
    )
    # Label Studio alone writes a polygon as shares of the upright image, times the stated size.
    is_polygon = image.is_upright and re.search(rb"\d", bytes(entry.get("segmentation", b"")))
    if is_polygon and image.size and all(image.size):
        shares = tuple(value / side for value, side in zip(corners, image.size * 2, strict=True))
        return Box(shares, name, area or math.nan, bool(crowd), in_fractions=True)
    return Box(around_rotated(corners, degrees), name, area or math.nan, bool(crowd))


def _with_lists(found: Annotations, source: Source) -> Annotations:
    """Lists such as `test.txt` give the splits that the files do not."""
    names = source.names
    given = {image.split for image in found.images} - {None}
    files = [
        list_file
        for list_file in lists_among(source.files, source.finder, names)
        if names.within(list_file.stem) not in given
    ]
    lists, found.warnings = source.read_lists(files)
    by_path = {image.path: image for image in found.images}
    if lists and len(by_path) == len(found.images):
        by_documents = {path: Placed(path, image.split, image.origin) for path, image in by_path.items()}
        placed, notes = place(by_documents, lists, names)
        found.warnings += notes
        found.images = [
            replace(by_path[path], split=split, origin=origin)
            for path, split, origin in placed
            if path in by_documents
        ]
    return found
