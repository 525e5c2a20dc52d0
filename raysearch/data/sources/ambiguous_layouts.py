"""Detect ambiguous folder layouts: folders that may not be classes, and masks or thumbnails among images."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.data.sources.columns import split_in
from raysearch.data.sources.listing import SplitFolders, subfolders
from raysearch.data.sources.split_names import looks_like_split

THEY_ARE_CLASSES = "If the folders are the classes, say so with data.splits, as in {train: .}."
COMPANIONS = (
    "mask|seg|segmentation|annotation|label|gt|ground_?truth|trimap|depth|thumb|thumbnail|preview"
    "|visualization|visualisation"
)
COMPANION_FOLDER = re.compile(rf"_?({COMPANIONS})s?", re.IGNORECASE)
COMPANION_MARK = re.compile(rf"[-_. ]({COMPANIONS})([-_ ]?\d+)?$", re.IGNORECASE)
HELD_OUT = ("test", "testing", "val", "validation")
"""Unlike `train` and `valid`, these are seldom classes."""
DATE = re.compile(r"(19|20)\d\d\b.*")


def companions(files: Sequence[str]) -> set[str]:
    """Return those of a class's files that are masks or thumbnails, such as `1_mask.png` or `masks/1.png`."""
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


def class_folder_ambiguity(folder: Path, classes: dict[str, list[str]]) -> str | None:
    """Explain why the subfolders of `folder` may not be classes, or return None.

    `classes` maps each subfolder's name to its images' paths, relative to `folder`.
    """
    if (
        ambiguity := _named_like_splits(list(classes))
        or _repeated_subfolders(classes)
        or _mask_folder(classes)
    ):
        return f"In {folder}, {ambiguity}"
    return None


def names_differing_by_split(names: list[str]) -> dict[str, str]:
    """Return the names that differ only in a split word, keyed by split.

    `seg_train` and `seg_test` qualify. `bullet_train` and `test_tube` do not.
    """
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if split := split_in(name):
            rest = re.sub("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)), "", name.lower())
            alike[re.sub(r"[\W\d_]|set|data|images", "", rest)][split] = name
    return next((by_split for by_split in alike.values() if "train" in by_split and len(by_split) > 1), {})


def _named_like_splits(names: list[str]) -> str | None:
    found = names_differing_by_split(names)
    found = found or {SPLIT_NAMES[name.lower()]: name for name in names if name.lower() in HELD_OUT}
    if not found:
        return None
    setting = ", ".join(f"{split}: {found.get(split, '…')}" for split in dict.fromkeys(["train", *found]))
    return (
        f"{some(list(found.values()))} may be splits and not classes. "
        f"If so, set data.splits: {{{setting}}}, each with a folder per class."
    )


def _repeated_subfolders(classes: dict[str, list[str]]) -> str | None:
    """Describe a folder whose subfolders are named like its siblings or like their subfolders, if any."""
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
        for inner_name in sorted(inner):
            if not DATE.fullmatch(inner_name) and (other := first_with.setdefault(inner_name, name)) != name:
                shared[other].append(inner_name)
        for other, both in shared.items():
            if names_differing_by_split(both):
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


def _mask_folder(classes: dict[str, list[str]]) -> str | None:
    """Describe a folder such as `masks` whose files are named after the other folders' images, if any."""
    for name, files in classes.items():
        if not (kind := COMPANION_FOLDER.fullmatch(name)):
            continue
        others = {other: class_files for other, class_files in classes.items() if other != name}
        if any(kind[1].lower() in other.lower() for other in others):  # `mask` and `no_mask`
            continue
        stems = {_stem(file) for class_files in others.values() for file in class_files}
        if 2 * sum(COMPANION_MARK.sub("", _stem(file)) in stems for file in files) > len(files):
            return (
                f"the files of {name} are named after those of {some(list(others))}, so it may be no class. "
                "Move it away, or list the photographs and their labels in a CSV."
            )
    return None


def unused_split(layout: SplitFolders, classes: set[str]) -> str | None:
    """Describe a folder beside `train` that looks like a missing split and has the same classes, if any."""
    present = {split: folder.name for split, folder in layout.parts}
    for folder in layout.others:
        split = split_in(folder.name) or ("test" if looks_like_split(folder.name) else None)
        if split and split not in present and classes & {subfolder.name for subfolder in subfolders(folder)}:
            setting = ", ".join(f"{key}: {name}" for key, name in (present | {split: folder.name}).items())
            return f"{folder} may be a split. Name the folders to use, as in data.splits: {{{setting}}}."
    return None
