"""A folder for each class, with or without `train`, `val` and `test` above them."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from raysearch.data.images import Files
from raysearch.data.index import SPLIT_NAMES, ImageIndex, some
from raysearch.errors import InputError

IMAGE_ENDINGS = tuple(".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm".split())  # noqa: SIM905
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def read(source: str, group_by: str | None) -> ImageIndex:
    if group_by:
        raise InputError("data.group_by needs a column, and folders have none. List the images in a CSV.")
    root = Path(source)
    # An unpacked archive often adds a level.
    while len(inner := subfolders(root)) == 1 and subfolders(inner[0]) and not inner[0].is_symlink():
        root = inner[0]
    parts, others = _split_folders(root)
    skipped = [f"{folder.name}/" for folder in others]
    names, labels, splits = [], [], []
    for split, part in parts:
        skipped += [_within(root, entry.path) for entry in _entries(part) if is_image(entry.name)]
        for folder in subfolders(part):
            files = [_within(root, path) for path in walk(folder)]
            images = [name for name in files if is_image(name)]
            skipped += [name for name in files if not is_image(name)]
            if not files:
                skipped.append(f"{_within(root, str(folder))}/")
            names += images
            labels += [folder.name] * len(images)
            splits += [split] * len(images)
    if not names:
        raise InputError(
            f"{source} has no class folders with images, such as cat/1.jpg, and no Parquet files. "
            "For a CSV or .npz, give the file itself as data.source."
        )
    index = ImageIndex.of(Files(root, names), labels, splits)
    if skipped:
        index.warnings.append(f"Left out, as not images in a class folder: {some(skipped)}.")
    return index


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_ENDINGS)


def is_clutter(name: str) -> bool:
    """What operating systems leave in folders."""
    return name.startswith(".") or name.lower() in CLUTTER


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def walk(folder: Path) -> Iterator[str]:
    """The files at any depth, through links, in an order that is the same on every system."""
    for entry in _entries(folder):
        if not entry.is_dir():
            yield entry.path
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry.path).resolve())):
            yield from walk(Path(entry.path))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    visible = (entry for entry in os.scandir(folder) if not is_clutter(entry.name))
    return sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def _within(root: Path, path: str) -> str:
    return path.removeprefix(f"{root}{os.sep}")


def _split_folders(root: Path) -> tuple[list[tuple[str, Path]], list[Path]]:
    """The splits' folders, and those beside them. A `train` that holds only images is a class, like `car`."""
    folders = subfolders(root)
    parts = [
        (SPLIT_NAMES[folder.name.lower()], folder) for folder in folders if folder.name.lower() in SPLIT_NAMES
    ]
    if any(subfolders(folder) for _, folder in parts) or len(parts) == len(folders) > 0:
        return parts, [folder for folder in folders if folder.name.lower() not in SPLIT_NAMES]
    return [("train", root)], []
