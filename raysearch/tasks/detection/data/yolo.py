"""YOLO: a text file for each image, and the classes in a description or in a list."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from raysearch.data.index import some
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.listing import entries, subfolders, walk, within
from raysearch.data.sources.split_lists import ImageList, by_folder, in_no_list, lists_among, place
from raysearch.data.sources.text import read_text
from raysearch.errors import InputError
from raysearch.tasks.detection.data.annotations import (
    Annotation,
    Annotations,
    Box,
    Source,
    from_centre,
    key_of_file,
    numbers,
)
from raysearch.tasks.detection.data.description import Description

CLASS_LISTS = ("classes.txt", "_darknet.labels")
IMAGE_FOLDERS = ("images", "jpegimages")
"""The label files lie under `labels` in place of these. The second is Darknet's."""
SLACK = 0.01
"""Tools round, so a box's fractions may lie this far outside 0 to 1."""
POLYGON_SLACK = 0.5
"""The corners of a rotated box near an edge lie well outside the image."""


def is_class_list(file: str) -> bool:
    return os.path.basename(file).lower() in CLASS_LISTS or file.lower().endswith(".names")


def read_folder(source: Source, classes: list[str]) -> Annotations:
    finder = source.finder
    names = source.names
    lists, warnings = source.read_lists(lists_among(source.files, finder, names))
    return _read(source, finder.images, lists, _LineFormat(classes), warnings)


def read_described(source: Source, file: Path) -> Annotations:
    """A description that names no splits stands for all the images beside it."""
    description = Description(file, source)
    names = source.names
    form = _LineFormat(description.classes(), description.keypoint_numbers)
    if not (lists := description.lists()):
        whole = replace(source, files=source.files or list(walk(source.root)))
        lists, warnings = source.read_lists(lists_among(whole.files, source.finder, names))
        return _read(whole, source.finder.images, lists, form, description.warnings + warnings)

    # A split that it does not name may still be there, as a list beside it or as a folder like the others.
    def pattern(folder: str) -> list[str]:
        return [part for part in within(source.root, folder).split(os.sep) if not names.within(part)]

    folders = {os.path.dirname(image) for image_list in lists for image in image_list.images}
    if not any(Path(folder).is_relative_to(source.finder.root) for folder in folders):
        return _read(replace(source, finder=Finder(source.root, ())), [], lists, form, description.warnings)
    given = {names.within(image_list.name) for image_list in lists} - {None}
    beside = lists_among((entry.path for entry in entries(file.parent)), source.finder, names)
    others = [
        list_file
        for list_file in beside
        if list_file not in description.list_files and names.within(list_file.stem) not in given
    ]
    more, warnings = source.read_lists(others)
    patterns = list(map(pattern, folders))
    is_alike = cache(lambda folder: pattern(folder) in patterns)
    alike = [image for image in source.finder.images if is_alike(os.path.dirname(image))]
    return _read(source, alike, lists + more, form, description.warnings + warnings)


class _LineFormat:
    """A class, and then a box's centre, width and height, or a polygon's points. All are fractions."""

    def __init__(self, classes: list[str], keypoint_numbers: int = 0) -> None:
        self.classes = classes
        self._keypoint_numbers = keypoint_numbers

    def boxes(self, file: str) -> list[Box]:
        """A line that repeats counts once, as in Ultralytics."""
        lines = {tuple(line.split()): number for number, line in enumerate(read_text(file).splitlines(), 1)}
        return [self._box(words, f"{file}, line {number}") for words, number in lines.items() if words]

    def _box(self, words: tuple[str, ...], where: str) -> Box:
        words = words[:5] if len(words) == 5 + self._keypoint_numbers else words
        if is_polygon := len(words) > 5 and len(words) % 2 == 1:
            label, *values = numbers(words, len(words), f"{where} (class, and a polygon's points)")
        else:
            label, *values = numbers(words, 5, f"{where} (class, centre x, centre y, width, height)")
            values[2:] = map(abs, values[2:])
        if not label.is_integer() or not 0 <= label < len(self.classes):
            raise InputError(
                f"{where} has the unknown class {label:g}. The classes are 0 to {len(self.classes) - 1}."
            )
        slack = POLYGON_SLACK if is_polygon else SLACK
        if not all(-slack <= value <= 1 + slack for value in values):
            raise InputError(
                f"{where}: YOLO's coordinates are fractions of the image, from 0 to 1, and these are "
                f"{' '.join(words[1:9])}. Divide pixels by the image's width and height."
            )
        xs, ys = values[::2], values[1::2]
        corners = (min(xs), min(ys), max(xs), max(ys)) if is_polygon else from_centre(*values)
        return Box(corners, self.classes[int(label)], in_fractions=True)


def _read(
    source: Source, candidates: list[str], lists: list[ImageList], form: _LineFormat, warnings: list[str]
) -> Annotations:
    """`candidates` are the images that may be used though no list has them."""
    labels = _LabelFiles(source)
    finder = source.finder
    listed = [image for image_list in lists for image in image_list.images]
    files = {image: labels.of(image) for image in (*finder.images, *listed)}
    labelled_folders = {os.path.dirname(image) for image, file in files.items() if file}
    by_folders = {
        image: by_folder(image, finder.root, source.names)
        for image in candidates
        if not lists or os.path.dirname(image) in labelled_folders
    }
    placed, notes = place(by_folders, lists, source.names)
    placed = [entry for entry in placed if files[entry.image] or entry.image not in finder.previews]
    if not any(files[entry.image] for entry in placed):
        raise InputError(
            f"No image of {source.root} has a .txt file, beside it or in labels/ in place of images/."
        )
    images = [
        Annotation(*entry, form.boxes(file) if (file := files[entry.image]) else []) for entry in placed
    ]

    considered = {*by_folders, *listed}
    notes += in_no_list([image for image, file in files.items() if file and image not in considered])
    labelled_splits = {entry.split for entry in placed if files[entry.image]}
    if bare := [entry.image for entry in placed if not files[entry.image] and entry.split in labelled_splits]:
        notes.append(f"Images without a .txt file count as having no objects: {some(bare, 3)}.")
    used = set(files.values())
    if orphans := [file for file in source.files if file not in used and _holds_boxes(file)]:
        notes.append(f"Label files that have no image are left out: {some(orphans, 3)}.")
    source.files_used.update(listed, filter(None, (files[image.path] for image in images)))
    return Annotations(images, form.classes, warnings=warnings + notes, files_used=source.files_used)


def _holds_boxes(file: str) -> bool:
    if not file.lower().endswith(".txt"):
        return False
    with open(file, encoding="utf-8-sig", errors="replace") as text:
        words = text.readline(1000).split()[:5]
    return len(words) == 5 and all(word.replace(".", "", 1).isdecimal() for word in words)


class _LabelFiles:
    """Finds each image's label file. A folder is listed once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._by_folder = dict[str, dict[str, str]]()
        self._labels_in = cache(_labels_in)

    def of(self, image: str) -> str | None:
        folder = os.path.dirname(image)
        if folder not in self._by_folder:
            self._by_folder[folder] = {
                key_of_file(entry.name): entry.path
                for home in reversed(self._homes(Path(folder)))
                if home.is_dir()
                for entry in entries(home)
                if entry.name.lower().endswith(".txt")
            }
        return self._by_folder[folder].get(key_of_file(image))

    def _homes(self, folder: Path) -> list[Path]:
        """Where the label files of a folder's images may lie, the likeliest first."""
        parts = folder.parts
        root = self._source.root
        images = self._source.finder.root
        swaps = [
            (Path(*parts[:at]), parts[at + 1 :])
            for at, part in enumerate(parts)
            if part.lower() in IMAGE_FOLDERS
        ]
        apart = [
            labels_folder.joinpath(*rest)
            for above, rest in swaps[-1:]
            for labels_folder in self._labels_in(above)
        ]
        homes = [*apart, folder, *_labels_in(folder)]
        if folder.is_relative_to(images):  # As with `data.images`, or `train/1.jpg` and `labels/train/1.txt`.
            homes += [
                labels_folder / folder.relative_to(images) for labels_folder in (*self._labels_in(root), root)
            ]
        return homes


def _labels_in(folder: Path) -> list[Path]:
    return [subfolder for subfolder in subfolders(folder) if subfolder.name.lower() == "labels"]
