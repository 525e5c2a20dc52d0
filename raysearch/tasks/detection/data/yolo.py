"""YOLO: a text file for each image, and the classes in `data.yaml` or in a list."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.data.sources.listing import is_image, walk
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import (
    Annotation,
    Annotations,
    Box,
    class_name,
    numbers,
    read_lines,
    read_text,
    split_in,
)

ENDINGS = (".yaml", ".yml")
SLACK = 0.01
"""Tools round, so a fraction may lie this far outside 0 to 1."""


def descriptions_in(root: Path) -> list[Path]:
    files = (
        path for path in sorted(root.iterdir()) if path.suffix.lower() in ENDINGS and path.name[0] != "."
    )
    return [
        path
        for path in files
        if re.search(r"^names *:", "\n".join(read_text(str(path)).splitlines()), re.MULTILINE)
    ]


def read_description(file: Path, named: Mapping[str, str]) -> Annotations:
    """From a `data.yaml`. One that names no splits stands for all the images beside it."""
    try:
        document = YAML(typ="base").load(read_text(str(file)))  # As text, so that a class may be called `no`.
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as YAML: {' '.join(str(error).split())[:200]}") from None
    classes, known = _classes(document, file), {**SPLIT_NAMES, **named}
    splits = [
        (image, known[key])
        for key, value in document.items()
        if key in known and value not in ("", "null", "~")
        for entry in (value if isinstance(value, list) else [value])
        for image in _listed(_locate(entry, document.get("path", ""), file))
    ]
    return (
        _read(splits, classes, file)
        if splits
        else read_folder(file.parent, list(walk(file.parent)), classes, named)
    )


def read_folder(root: Path, files: list[str], classes: list[str], named: Mapping[str, str]) -> Annotations:
    images = filter(is_image, files)
    return _read(
        [(each, split_in(os.path.dirname(os.path.relpath(each, root)), named)) for each in images],
        classes,
        root,
    )


def _classes(document: Any, file: Path) -> list[str]:
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{file} should have `names`: a list of the classes, or the classes by number from 0."
        )
    return list(map(class_name, names))


def _locate(entry: Any, base: Any, file: Path) -> Path:
    """Roboflow starts its paths with `../` though they lie beside the file, and `path` is often stale."""
    if not isinstance(entry, str) or not isinstance(base, str):
        raise InputError(f"{file}: `path` and each split should be a folder, or a list of images in a file.")
    entry = entry.replace("\\", "/")
    for path in (file.parent / entry.removeprefix("../"), file.parent / base / entry):
        if os.path.exists(path):
            return Path(os.path.normpath(path))
    raise InputError(f"{file} names {entry}, which does not exist.")


def _listed(path: Path) -> Iterator[str]:
    if path.is_dir():
        return filter(is_image, walk(path))
    return (os.path.normpath(path.parent / line.replace("\\", "/")) for line in read_lines(str(path)))


def _read(splits: list[tuple[str, Any]], classes: list[str], source: Path) -> Annotations:
    files = {image: _label_file(image) for image, _ in splits}
    if not any(files.values()):
        raise InputError(
            f"No image of {source} has a .txt file, beside it or in labels/ in place of images/."
        )
    images = [Annotation(image, split, _boxes(files[image], classes)) for image, split in splits]
    bare = [image for image, file in files.items() if not file]
    warnings = [f"Images without a .txt file count as having no objects: {some(bare, 3)}."] if bare else []
    return Annotations(images, classes, in_fractions=True, warnings=warnings)


def _label_file(image: str) -> str | None:
    beside = PurePath(image).with_suffix(".txt")
    parts = beside.parts
    apart = [
        PurePath(*parts[:at], "labels", *parts[at + 1 :]) for at, part in enumerate(parts) if part == "images"
    ]
    return next((str(path) for path in (*apart[-1:], beside) if os.path.isfile(path)), None)


def _boxes(file: str | None, classes: list[str]) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(file).splitlines() if file else (), 1):
        if not line.strip():
            continue
        where = f"{file}, line {number}"
        label, *box = numbers(line.split(), 5, f"{where} (class, centre x, centre y, width, height)")
        if not label.is_integer() or not 0 <= label < len(classes):
            raise InputError(
                f"{where} has the unknown class {label:g}. The classes are 0 to {len(classes) - 1}."
            )
        if not all(-SLACK <= value <= 1 + SLACK for value in box):
            raise InputError(
                f"{where}: YOLO's coordinates are fractions of the image, from 0 to 1, and these are "
                f"{' '.join(line.split()[1:])}. Divide pixels by the image's width and height."
            )
        x, y, width, height = box
        boxes.append(Box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), classes[int(label)]))
    return boxes
