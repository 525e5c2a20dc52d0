"""Which layout a source has."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from raysearch.data.index import DataAbsent, some
from raysearch.data.sources.listing import is_image, walk
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.tasks.detection.data import coco, voc, yolo
from raysearch.tasks.detection.data.annotations import Annotations, class_name, read_lines

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
LAYOUTS = "COCO's .json, Pascal VOC's .xml files, or YOLO's .txt files with a data.yaml or a classes.txt"


def check_source(settings: Data) -> None:
    """Raise `InputError` unless the sources exist. Reads nothing."""
    paths = {f"data.shifted.{name}": path for name, path in settings.shifted.items()}
    paths |= {"data.images": settings.images} if settings.images else {}
    paths |= {} if settings.source == "coco" else {"data.source": settings.source}
    for key, path in paths.items():
        if not os.path.exists(path):
            raise InputError(f"{key}: {path} does not exist. Detection reads local files and folders.")


def read_source(settings: Data) -> Annotations:
    check_source(settings)
    if settings.source == "coco":
        return coco.read_preset(settings.root)
    named = {Path(name).name.removeprefix("instances_"): own for name, own in settings.splits.by_name.items()}
    return read_annotations(settings.source, settings.images, named)


def read_annotations(source: str, images: str | None, named: Mapping[str, str]) -> Annotations:
    """`images` is `data.images`, and `named` is `data.splits`."""
    try:
        found = _read(Path(source), images, named)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error}") from error
    if "" in found.classes:
        raise InputError(f"{source} has a class without a name.")
    if twice := [name for name, times in Counter(found.classes).items() if times > 1]:
        raise InputError(f"{source} lists these classes twice: {some(twice)}.")
    if not any(image.boxes for image in found.images):
        raise InputError(f"{source} has no boxes.")
    return found


def _read(source: Path, images: str | None, named: Mapping[str, str]) -> Annotations:
    if source.is_file():
        if source.suffix.lower() == ".json":
            return coco.read_file(source, images)
        if source.suffix.lower() in yolo.ENDINGS:
            return yolo.read_description(source, named)
        raise InputError(f"{source} should be a folder, a COCO .json or a YOLO .yaml.")
    files = list(walk(source))
    documents, descriptions, classes = coco.found_among(files), yolo.descriptions_in(source), _classes(files)
    is_voc = bool(voc.found_among(files))
    if len(found := [*documents[:1], *map(str, descriptions), *voc.found_among(files)[:1]]) > 1:
        raise InputError(
            f"{source} has several sets of boxes: {some(found)}. Give the .json or .yaml as data.source, "
            "or the folder of .xml files, with data.images."
        )
    if documents:
        return coco.read_folder(source, documents, images, named)
    if descriptions:
        return yolo.read_description(descriptions[0], named)
    if is_voc:
        more = filter(is_image, walk(Path(images))) if images else ()
        return voc.read(source, list(dict.fromkeys([*files, *more])), classes, named)
    if classes:
        return yolo.read_folder(source, files, classes, named)
    raise (InputError if files else DataAbsent)(f"{source} has no boxes. It should hold {LAYOUTS}.")


def _classes(files: list[str]) -> list[str] | None:
    lists = {
        tuple(map(class_name, read_lines(file))): file
        for file in files
        if os.path.basename(file) in CLASS_LISTS
    }
    if len(lists) > 1:
        raise InputError(f"These lists of classes differ: {some(list(lists.values()))}. Keep one.")
    return list(next(iter(lists))) if lists else None
