"""Which layout a source has, and the checks that all layouts share."""

import os
from collections import Counter
from pathlib import Path

from raysearch.data.index import DataAbsent, some
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.listing import walk, within
from raysearch.data.sources.split_names import SplitNames, looks_like_split
from raysearch.data.sources.text import read_lines
from raysearch.errors import InputError
from raysearch.spec.data import Data
from raysearch.tasks.detection.data import coco, description, voc, yolo
from raysearch.tasks.detection.data.annotations import Annotation, Annotations, Source, class_name
from raysearch.upgrade import DataConventions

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
    names = SplitNames(settings.splits.by_name)
    found = _checked(settings.source, settings.images, names, settings)
    _settle_splits(found, names)
    return found


def read_shifted(source: str, settings: Data) -> Annotations:
    """Each image once, whatever its splits."""
    found = _checked(source, None, SplitNames({}), settings)
    found.images = list({image.path: image for image in found.images}.values())
    return found


def files_read(source: str, settings: Data) -> set[str]:
    """The files that `data.source` or a shifted set is read from."""
    if source == settings.source:
        found = _checked(source, settings.images, SplitNames(settings.splits.by_name), settings)
    else:
        found = read_shifted(source, settings)
    return found.files_used | {image.path for image in found.images}


def _checked(source: str, images: str | None, names: SplitNames, settings: Data) -> Annotations:
    try:
        if source == "coco" == settings.source:
            found = coco.read_preset(settings.root, settings.conventions)
        else:
            found = _read(Path(os.path.abspath(source)), images, names, settings.conventions)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error}") from error
    if "" in found.classes:
        raise InputError(f"{source} has a class without a name.")
    if twice := [name for name, times in Counter(found.classes).items() if times > 1]:
        raise InputError(f"{source} lists these classes twice: {some(twice)}.")
    if not any(image.boxes for image in found.images):
        raise InputError(f"{source} has no boxes.")
    return found


def _read(path: Path, images: str | None, names: SplitNames, conventions: DataConventions) -> Annotations:
    files = list(walk(path)) if path.is_dir() else []
    root = path if path.is_dir() else path.parent
    if not path.is_dir() and root.name.lower() == "annotations":
        root = root.parent
    finder = Finder(Path(os.path.abspath(images))) if images else Finder(root, files or None)
    source = Source(root, files, finder, names, conventions)
    if path.is_file():
        if path.suffix.lower() == ".json":
            return coco.read(source, {str(path): None})
        if path.suffix.lower() in description.ENDINGS:
            return yolo.read_described(source, path)
        raise InputError(f"{path} should be a folder, a COCO .json, a YOLO .yaml or Darknet's .data.")

    documents = coco.found_among(files)
    descriptions = description.found_among(files)
    xml = voc.found_among(files)
    if len(found := [*documents[:1], *descriptions, *xml[:1]]) > 1:
        raise InputError(
            f"{path} has several sets of boxes: {some(found)}. Give the .json or .yaml as data.source, "
            "or the folder of .xml files, with data.images."
        )
    if documents:
        splits = {file: names.within(os.path.splitext(within(root, file))[0]) for file in documents}
        return coco.read(source, splits)
    if descriptions:
        return yolo.read_described(source, Path(descriptions[0]))
    classes = _classes(files)
    source.files_used.update(filter(yolo.is_class_list, files))
    if xml:
        return voc.read(source, classes)
    if classes:
        return yolo.read_folder(source, classes)
    if empty := [file for file in files if file.endswith((".json", ".yaml")) and not os.path.getsize(file)]:
        raise InputError(f"{empty[0]} is empty, so {path} has no boxes. Export it again.")
    raise (InputError if files else DataAbsent)(f"{path} has no boxes. It should hold {LAYOUTS}.")


def _classes(files: list[str]) -> list[str] | None:
    lists = {tuple(map(class_name, read_lines(file))): file for file in files if yolo.is_class_list(file)}
    if len(lists) > 1:
        raise InputError(f"These lists of classes differ: {some(list(lists.values()))}. Keep one.")
    return list(next(iter(lists))) if lists else None


def _settle_splits(found: Annotations, names: SplitNames) -> None:
    """The rules on splits that hold for every layout."""

    def leave_out(images: list[Annotation], sentence: str) -> None:
        if images:
            gone = set(map(id, images))
            found.images = [image for image in found.images if id(image) not in gone]
            found.warnings.append(sentence.format(some(sorted({image.origin for image in images}), 3)))

    def of(split: str | None) -> list[Annotation]:
        return [image for image in found.images if image.split == split]

    origins = sorted({image.origin for image in of(None)})
    unclear = [origin for origin in origins if looks_like_split(os.path.basename(origin))]
    if names.given:
        leave_out(of(None), "The images of {} are left out: data.splits does not name them.")
    elif 0 < len(of(None)) < len(found.images) or (unclear and len(origins) > 1):
        raise InputError(
            f"The images of {some(unclear or origins, 3)} are in no split that raysearch knows by name. "
            "Say in data.splits which folders or lists are train, validation and test."
        )
    if not any(image.boxes for image in of("test")):
        leave_out(of("test"), "The images of {} have no boxes, so they give no test split.")
    tested = {image.path for image in of("test")}
    leave_out(
        [image for image in of("validation") if image.path in tested],
        "Images of {} are in the test split too. They only test, since what chooses a model cannot judge it.",
    )
