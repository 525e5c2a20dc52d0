"""Splits that are given as lists of images, such as `train.txt`, in whatever layout."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from raysearch.data.index import some
from raysearch.data.sources.finder import Finder
from raysearch.data.sources.listing import IMAGE_ENDINGS, is_image
from raysearch.data.sources.split_names import TRAINVAL, SplitNames, looks_like_split
from raysearch.data.sources.text import read_lines
from raysearch.errors import InputError

AFTER_PATH = re.compile(rf"({'|'.join(map(re.escape, IMAGE_ENDINGS))})[\s,;].*", re.IGNORECASE)
"""Some lists have a label or a label file after each image."""


class ImageList(NamedTuple):
    name: str
    """Such as `Train` or `holdout`."""
    origin: str
    """Its file or key, for messages."""
    images: list[str]


class Placed(NamedTuple):
    image: str
    split: str | None
    origin: str
    """The list, file or folder that gives the split."""


def lists_among(files: Iterable[str], finder: Finder, names: SplitNames) -> list[Path]:
    """The text files that may be lists: those of VOC's `ImageSets`, and others that are named like splits."""
    texts = [Path(file) for file in files if file.lower().endswith(".txt")]
    folders = {text: [part.lower() for part in text.parts[-3:-1]] for text in texts}
    sets = [text for text in texts if "imagesets" in folders[text]]
    main = [text for text in sets if folders[text][-1] in ("imagesets", "main")]
    return (main or [text for text in sets if folders[text][-1] == "segmentation"]) + [
        text
        for text in texts
        if "imagesets" not in folders[text] and (names.exactly(text.stem) or looks_like_split(text.stem))
        if not finder.has_name(text.stem)  # It would hold that image's boxes.
    ]


def read_lists(files: Iterable[Path], finder: Finder, names: SplitNames) -> tuple[list[ImageList], list[str]]:
    """Those of the files that list images, and warnings. A log or VOC's list for one class does not."""
    lists = []
    warnings = []
    for file in files:
        entries = entries_of(file)
        is_of_voc = "imagesets" in map(str.lower, file.parts[-3:])
        is_list = is_of_voc and names.exactly(file.stem)
        if not (is_list or any(is_image(entry) or finder.has_name(entry) for entry in entries)):
            continue
        found = finder.find(entries, str(file), [file.parent])
        if is_of_voc and (
            missing := [entry for entry, image in zip(entries, found, strict=True) if not image]
        ):
            raise InputError(
                f"{file} lists names that have no image or no XML file: {some(missing)}. {finder.advice}"
            )
        if not any(found) and names.within(file.stem) == "test" and entries:
            warnings.append(f"The images of {file} are not there, so it gives no test split.")
        elif entries:
            lists.append(ImageList(file.stem, str(file), finder.all_found(entries, found, str(file))))
    return lists, warnings


def entries_of(file: Path) -> list[str]:
    lines = (line for line in read_lines(str(file)) if not line.startswith("#"))
    return [line if is_image(line) and " " not in line else AFTER_PATH.sub(r"\1", line) for line in lines]


def place(
    by_folders: Mapping[str, Placed], lists: Sequence[ImageList], names: SplitNames
) -> tuple[list[Placed], list[str]]:
    """Each image's split, and warnings. `own` has the labelled images, with the splits of their folders.

    A list counts whole if it has a split's very name, or if no such list gives its split. Others, such as
    `trainval` or `train_small`, count for the images that are left. An image may come out in two splits.
    """
    split_of = {image_list.name: names.within(image_list.name) for image_list in lists}
    exact = {names.exactly(image_list.name) for image_list in lists} | {None}

    def counts_whole(name: str) -> bool:
        return bool(names.exactly(name)) or not (split_of[name] in exact or TRAINVAL.search(name))

    placed: dict[tuple[str, str | None], str] = {}
    for image_list in (image_list for image_list in lists if counts_whole(image_list.name)):
        placed |= {(image, split_of[image_list.name]): image_list.origin for image in image_list.images}
    given = {split for _, split in placed}
    seen = {image for image, _ in placed}
    for image_list in sorted(lists, key=lambda image_list: split_of[image_list.name] is None):
        is_rest_validation = (
            TRAINVAL.search(image_list.name) and "train" in given and "validation" not in given
        )
        split = "validation" if is_rest_validation else split_of[image_list.name]
        for image in set(image_list.images) - seen:
            folder_split = by_folders[image].split if image in by_folders else None
            placed[image, split or folder_split] = image_list.origin
        seen.update(image_list.images)

    given = set(filter(None, split_of.values()))
    left_out = []
    for image, split, origin in (entry for entry in by_folders.values() if entry.image not in seen):
        split = (split or "train") if given else split
        if split in given:
            left_out.append(image)
        else:
            placed[image, split] = origin
    found = [Placed(image, split, origin) for (image, split), origin in placed.items()]
    return sorted(found, key=lambda entry: entry.image), in_no_list(left_out)


def in_no_list(images: Sequence[str]) -> list[str]:
    return [f"Images that are in no split's list are left out: {some(images, 3)}."] if images else []


def by_folder(image: str, root: Path, names: SplitNames, label_file: str | None = None) -> Placed:
    """In the split that its label file's folders name, or else its own."""
    folders = [os.path.dirname(file) for file in (label_file, image) if file and file.startswith(str(root))]
    splits = (names.within(folder.removeprefix(str(root))) for folder in folders)
    return Placed(image, next(filter(None, splits), None), folders[0] if folders else str(root))
