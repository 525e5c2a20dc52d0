"""Pascal VOC: an XML file for each image, and the splits as lists in `ImageSets/Main` or as folders."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from xml.etree import ElementTree

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.data.sources.listing import is_image
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import (
    Annotation,
    Annotations,
    Box,
    class_name,
    key_of_file,
    numbers,
    read_bytes,
    read_lines,
    split_in,
)

CORNERS = ("xmin", "ymin", "xmax", "ymax")
MASKS = ("SegmentationClass", "SegmentationObject")
"""VOC's own folders of pictures that are not photographs."""


def found_among(files: list[str]) -> list[str]:
    return [file for file in files if file.lower().endswith(".xml")]


def read(root: Path, files: list[str], classes: list[str] | None, named: Mapping[str, str]) -> Annotations:
    """`classes` are those of a file that lists them. Without one they are the names in use, sorted."""
    photographs = [file for file in files if is_image(file) and PurePath(file).parent.name not in MASKS]
    by_key = defaultdict(list)
    for file in photographs:
        by_key[key_of_file(file)].append(file)
    listed, images, unlisted = _listed_splits(files, named), [], []
    for file in found_among(files):
        if listed and key_of_file(file) not in listed:
            unlisted.append(file)
            continue
        folders = os.path.dirname(os.path.relpath(file, root))
        split = listed[key_of_file(file)] if listed else split_in(folders, named)
        images.append(replace(_annotation(file, by_key, classes), split=split))
    if missing := sorted(listed.keys() - set(map(key_of_file, found_among(files)))):
        raise InputError(f"The lists in ImageSets name images that have no XML file: {some(missing)}.")
    unlabelled = [] if listed else sorted(set(photographs) - {image.path for image in images})
    left_out = {"are in no list of ImageSets": unlisted, "have no XML file": unlabelled}
    warnings = [f"Images that {why} are left out: {some(own, 3)}." for why, own in left_out.items() if own]
    used = sorted({box.name for image in images for box in image.boxes})
    return Annotations(images, classes or used, warnings=warnings)


def _listed_splits(files: list[str], named: Mapping[str, str]) -> dict[str, str]:
    """By image. `trainval` stands in for `train` if that is missing."""
    lists = [
        path
        for path in map(PurePath, files)
        if path.suffix == ".txt"
        and "ImageSets" in path.parts[-3:]
        and path.parent.name in ("Main", "ImageSets")
    ]
    known = {**SPLIT_NAMES, **named}
    splits: dict[str, str] = {}
    for path in (path for path in lists if path.stem in known):
        for key in _keys(path):
            if splits.setdefault(key, known[path.stem]) != known[path.stem]:
                raise InputError(
                    f"{path} lists {key}, and so does the list of {splits[key]}. Keep it in one."
                )
    if "train" not in splits.values():
        return {key: "train" for path in lists if path.stem == "trainval" for key in _keys(path)} | splits
    return splits


def _keys(path: PurePath) -> list[str]:
    return [key_of_file(line if is_image(line) else f"{line}.jpg") for line in read_lines(str(path))]


def _annotation(file: str, by_key: Mapping[str, list[str]], classes: list[str] | None) -> Annotation:
    try:
        document = ElementTree.fromstring(read_bytes(file).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} cannot be read as XML: {error}") from None
    if document.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: it should be one <annotation>.")
    stated = (document.findtext("filename") or "").replace("\\", "/")
    if not (candidates := by_key.get(key_of_file(file)) or by_key.get(key_of_file(stated))):
        raise InputError(f"{file} has no image of its name. If the images lie elsewhere, set data.images.")
    nearness = {path: len(set(PurePath(path).parts[:-1]) & set(PurePath(file).parts)) for path in candidates}
    nearest = [path for path in candidates if nearness[path] == max(nearness.values())]
    if len(nearest) > 1:
        raise InputError(f"{file} could belong to any of {some(nearest)}. Keep one.")
    sides = [(document.findtext(f"size/{key}") or "").strip() or 0 for key in ("width", "height")]
    width, height = numbers(sides, 2, f"{file}: the <size>")
    boxes = [_box(element, file, classes) for element in document.findall("object")]
    return Annotation(nearest[0], None, boxes, (width, height))


def _box(element: ElementTree.Element, file: str, classes: list[str] | None) -> Box:
    if not (name := class_name(element.findtext("name") or "")):
        raise InputError(f"{file} has an <object> without a <name>.")
    if classes and name not in classes:
        raise InputError(f"{file} has the unknown class {name!r}. The list of classes has {some(classes)}.")
    corners = numbers((element.findtext(f"bndbox/{key}") for key in CORNERS), 4, f"{file}: a <bndbox>")
    return Box(
        corners, name, difficult=(element.findtext("difficult") or "").strip().lower() in ("1", "true")
    )
