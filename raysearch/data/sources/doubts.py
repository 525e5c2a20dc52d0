"""Signs that folders are not the classes they seem, and that files are not the photographs."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.data.sources.columns import split_in
from raysearch.data.sources.listing import SplitFolders, subfolders

THEY_ARE_CLASSES = "If the folders are the classes, say so with data.splits, as in {train: .}."
COMPANIONS = "mask|seg|segmentation|annotation|label|gt|ground_?truth|trimap|depth|thumb|thumbnail|preview"
COMPANION_FOLDER = re.compile(rf"_?({COMPANIONS})s?", re.IGNORECASE)
COMPANION_MARK = re.compile(rf"[-_. ]({COMPANIONS})([-_ ]?\d+)?$", re.IGNORECASE)
HELD_OUT = ("test", "testing", "val", "validation")
"""Unlike `train` and `valid`, these are seldom classes."""
DATE = re.compile(r"(19|20)\d\d\b.*")


def companions(files: Sequence[str]) -> set[str]:
    """Among one class's images, the masks and thumbnails of others: `1_mask.png`, or `masks/1.png`."""
    text = "\n".join(files).lower()
    if not any(word in text for word in ("ground", *COMPANIONS.split("|"))):  # Spares most classes the rest.
        return set()
    marked = {file for file in files if COMPANION_MARK.search(_stem(file)) or _in_companion_folder(file)}
    stems = {_stem(file) for file in files if file not in marked}
    return {file for file in marked if COMPANION_MARK.sub("", _stem(file)) in stems}


def _stem(file: str) -> str:
    return os.path.basename(file).rpartition(".")[0]


def _in_companion_folder(file: str) -> bool:
    return any(map(COMPANION_FOLDER.fullmatch, file.split(os.sep)[1:-1]))


def doubt_about(folder: Path, classes: dict[str, list[str]]) -> str | None:
    """Why the folders in `folder` may not be classes. `classes` has their images, starting from `folder`."""
    if doubt := _like_splits(list(classes)) or _repeating(classes) or _not_photographs(classes):
        return f"In {folder}, {doubt}"
    return None


def alike_but_for_split(names: list[str]) -> dict[str, str]:
    """By their split: such as `seg_train` and `seg_test`, but not `bullet_train` and `test_tube`."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if split := split_in(name):
            rest = re.sub("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)), "", name.lower())
            alike[re.sub(r"[\W\d_]|set|data|images", "", rest)][split] = name
    return next((own for own in alike.values() if "train" in own and len(own) > 1), {})


def _like_splits(names: list[str]) -> str | None:
    found = alike_but_for_split(names)
    found = found or {SPLIT_NAMES[name.lower()]: name for name in names if name.lower() in HELD_OUT}
    if not found:
        return None
    setting = ", ".join(f"{split}: {found.get(split, '…')}" for split in dict.fromkeys(["train", *found]))
    return (
        f"{some(list(found.values()))} may be splits and not classes. "
        f"If so, set data.splits: {{{setting}}}, each with a folder per class."
    )


def _repeating(classes: dict[str, list[str]]) -> str | None:
    """Folders whose own folders have the same names as another's, or as the folders beside them."""
    first_with: dict[str, str] = {}
    for name, files in classes.items():
        homes = {file.rpartition(os.sep)[0] for file in files}
        inner = {_first_below(name, home) for home in homes} - {""}
        if len(repeated := sorted(inner & classes.keys())) > 1:
            return (
                f"{name} holds {some(repeated)} again, so it may be a copy or a split. "
                "Remove it, or give the right folder as data.source or in data.splits."
            )
        shared = defaultdict(list)
        for each in sorted(inner):
            if not DATE.fullmatch(each) and (other := first_with.setdefault(each, name)) != name:
                shared[other].append(each)
        for other, both in shared.items():
            if alike_but_for_split(both):
                return (
                    f"both {other} and {name} hold {some(both)}, so the splits may lie within the classes. "
                    "To keep those, list the images in a CSV with the columns path, label and split."
                )
            if len(both) > 1 and 2 * len(both) >= len(inner):
                return (
                    f"both {other} and {name} hold {some(both)}, so those may be the classes. "
                    "If so, say what the outer folders are, "
                    f"as in data.splits: {{train: {other}, test: {name}}}."
                )
    return None


def _first_below(name: str, home: str) -> str:
    return next((part for part in home.split(os.sep) if part != name), "")


def _not_photographs(classes: dict[str, list[str]]) -> str | None:
    """A folder such as `masks` whose files are named after the other folders' images."""
    for name, files in classes.items():
        if not (kind := COMPANION_FOLDER.fullmatch(name)):
            continue
        others = {other: own for other, own in classes.items() if other != name}
        if any(kind[1].lower() in other.lower() for other in others):  # `mask` and `no_mask`
            continue
        stems = {_stem(file) for own in others.values() for file in own}
        if 2 * sum(COMPANION_MARK.sub("", _stem(file)) in stems for file in files) > len(files):
            return (
                f"the files of {name} are named after those of {some(list(others))}, so it may be no class. "
                "Move it away, or list the photographs and their labels in a CSV."
            )
    return None


def unused_split(layout: SplitFolders, classes: set[str]) -> str | None:
    """A folder beside `train` that has its classes and is named like a split which is otherwise missing."""
    present = {split: folder.name for split, folder in layout.parts}
    for folder in layout.others:
        split = split_in(folder.name)
        if split and split not in present and classes & {each.name for each in subfolders(folder)}:
            setting = ", ".join(f"{key}: {name}" for key, name in (present | {split: folder.name}).items())
            return f"{folder} may be a split. Name the folders to use, as in data.splits: {{{setting}}}."
    return None
