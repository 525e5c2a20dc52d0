"""Pascal VOC: an XML file for each image, and the splits as lists in `ImageSets/Main` or as folders."""

import math
import os
from xml.etree import ElementTree

from raysearch.data.index import some
from raysearch.data.sources.finder import preferring, with_name
from raysearch.data.sources.listing import within
from raysearch.data.sources.split_lists import by_folder, lists_among, place
from raysearch.data.sources.text import read_bytes
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import (
    Annotation,
    Annotations,
    Box,
    Source,
    around_rotated,
    class_name,
    from_centre,
    numbers,
)

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ROTATED = ("cx", "cy", "w", "h", "angle")
"""Of roLabelImg's <robndbox>. The angle is in radians."""


def found_among(files: list[str]) -> list[str]:
    return [file for file in files if file.lower().endswith(".xml")]


def read(source: Source, classes: list[str] | None) -> Annotations:
    """`classes` are those of a file that lists them. Without one they are the names in use, sorted."""
    finder = source.finder
    names = source.names
    lists, warnings = source.read_lists(lists_among(source.files, finder, names))
    files = dict[str, str]()
    orphans = list[str]()
    for file in found_among(source.files):
        if (image := _image_of(file, source)) is None:
            orphans.append(file)
        elif files.setdefault(image, file) != file:
            raise InputError(f"Both {files[image]} and {file} belong to {image}. Is an image missing?")
    if orphans and not lists:
        raise InputError(
            f"{orphans[0]} has no image of its name. If the images lie elsewhere, set data.images."
        )

    by_folders = {image: by_folder(image, source.root, names, file) for image, file in files.items()}
    placed, notes = place(by_folders, lists, names)
    images = [
        Annotation(*entry, *_contents(files[entry.image], classes))
        if entry.image in by_folders
        else Annotation(*entry, [])
        for entry in placed
    ]
    # Datumaro, CVAT's exporter, may list an image without objects and write it no file.
    labelled_splits = {entry.split for entry in placed if entry.image in by_folders}
    if bare := [
        entry.image for entry in placed if entry.image not in by_folders and entry.split in labelled_splits
    ]:
        notes.append(f"Listed images without an XML file count as having no objects: {some(bare, 3)}.")
    known = {*by_folders, *finder.previews, *(entry.image for entry in placed)}
    if unlabelled := [image for image in finder.images if image not in known]:
        notes.append(f"Images that have no XML file are left out: {some(unlabelled, 3)}.")
    if orphans:
        notes.append(f"XML files that have no image are left out: {some(orphans, 3)}.")
    used = sorted({box.name for image in images for box in image.boxes})
    source.files_used.update(files[image.path] for image in images if image.path in files)
    return Annotations(images, classes or used, warnings=warnings + notes, files_used=source.files_used)


def _image_of(file: str, source: Source) -> str | None:
    """That of the file's own name, or else of the name that it states."""
    stem = os.path.splitext(within(source.root, file))[0]
    if len(images := source.finder.fitting(stem, file)) == 1:
        return images[0]
    document = _parse(file)
    name = (document.findtext("filename") or "").strip()
    stated = (document.findtext("path") or "").strip() or f"{document.findtext('folder') or ''}/{name}"
    as_stated = source.finder.fitting(stated, file) or source.finder.fitting(name, file)
    images = preferring(with_name(images or as_stated, name), as_stated.__contains__)
    # Annotations/1.xml goes with JPEGImages/1.jpg, and Annotations/a/1.xml with JPEGImages/a/1.jpg.
    folders = tuple(os.path.dirname(image) + os.sep for image in images)
    images = preferring(images, lambda image: not os.path.dirname(image).startswith(folders))
    if len(images) > 1:
        raise InputError(
            f"{file} could belong to any of {some(images)}. Set data.images to the right folder."
        )
    return images[0] if images else None


def _parse(file: str) -> ElementTree.Element:
    try:
        document = ElementTree.fromstring(read_bytes(file).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{file} cannot be read as XML: {error}") from None
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # Without a namespace.
    if document.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: it should be one <annotation>.")
    return document


def _contents(file: str, classes: list[str] | None) -> tuple[list[Box], tuple[float, float]]:
    document = _parse(file)
    sides = [(document.findtext(f"size/{key}") or "").strip() or 0 for key in ("width", "height")]
    width, height = numbers(sides, 2, f"{file}: the <size>")
    return [_box(element, file, classes) for element in document.iter("object")], (width, height)


def _box(element: ElementTree.Element, file: str, classes: list[str] | None) -> Box:
    if not (name := class_name(element.findtext("name") or "")):
        raise InputError(f"{file} has an <object> without a <name>.")
    if classes and name not in classes:
        raise InputError(f"{file} has the unknown class {name!r}. The list of classes has {some(classes)}.")
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return Box(_corners(element, file), name, difficult=is_difficult)


def _corners(element: ElementTree.Element, file: str) -> tuple[float, ...]:
    if (rotated := element.find("robndbox")) is not None:
        *box, angle = numbers(map(rotated.findtext, ROTATED), 5, f"{file}: a <robndbox>")
        return around_rotated(from_centre(*box), math.degrees(angle))
    corners = numbers((element.findtext(f"bndbox/{key}") for key in CORNERS), 4, f"{file}: a <bndbox>")
    rotation = element.findtext("attributes/attribute[name='rotation']/value")  # CVAT's, in degrees.
    return around_rotated(corners, *numbers([rotation or 0], 1, f"{file}: a rotation"))
