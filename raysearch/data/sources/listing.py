"""List a source's files and split folders, in an order that is the same on every system."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from raysearch.data.index import SPLIT_NAMES, some
from raysearch.errors import InputError

IMAGE_ENDINGS = tuple(".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm".split())  # noqa: SIM905
SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_ENDINGS)


def is_system_file(name: str) -> bool:
    """Whether this is a hidden file, or one that an operating system leaves in folders."""
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder without its system files, sorted by name."""
    visible = (entry for entry in os.scandir(folder) if not is_system_file(entry.name))
    return sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def walk(folder: Path) -> Iterator[str]:
    """Yield the paths of the files at any depth, following links that do not lead back up."""
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry.path
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry.path).resolve())):
            yield from walk(Path(entry.path))


def within(root: Path, path: str) -> str:
    """Return `path` relative to `root`, or unchanged if it lies elsewhere."""
    return path.removeprefix(f"{root}{os.sep}")


@dataclass(frozen=True)
class SplitFolders:
    levels: list[Path]
    """The source, and each folder that is the only one in the last. An unpacked archive often adds one."""
    parts: list[tuple[str, Path]]
    """Each split with a folder of it. Without splits, `root` is `train`."""
    others: list[Path]
    """The folders beside those."""

    @property
    def root(self) -> Path:
        return self.levels[-1]


def split_folders(source: Path, given: dict[str, str]) -> SplitFolders:
    """Find the folders of each split. `given` maps folder names to splits, as set in `data.splits`.

    Without it, a folder `train` that holds only images, beside others such as `car`, is taken for a class.
    """
    levels = [source]
    while len(inner := subfolders(levels[-1])) == 1 and subfolders(inner[0]) and not inner[0].is_symlink():
        levels.append(inner[0])
    if given:
        return _as_given(levels, given)
    folders = subfolders(levels[-1])
    parts = [
        (SPLIT_NAMES[subfolder.name.lower()], subfolder)
        for subfolder in folders
        if subfolder.name.lower() in SPLIT_NAMES
    ]
    if any(subfolders(folder) for _, folder in parts) or len(parts) == len(folders) > 0:
        others = [folder for folder in folders if folder.name.lower() not in SPLIT_NAMES]
        return SplitFolders(
            levels, [(split, _skip_repeated_folder(folder)) for split, folder in parts], others
        )
    return SplitFolders(levels, [("train", levels[-1])], [])


def _as_given(levels: list[Path], given: dict[str, str]) -> SplitFolders:
    parts = []
    for name, split in given.items():
        places = (Path(os.path.normpath(level / name)) for level in (*reversed(levels), levels[0].parent))
        if (folder := next(filter(os.path.isdir, places), None)) is None:
            there = some([subfolder.name for subfolder in subfolders(levels[-1])], 20) or "none"
            raise InputError(f"data.splits.{split}: {levels[-1]} has no folder {name}. It has {there}.")
        parts.append((split, folder))
    folders = [folder for _, folder in parts]
    for number, folder in enumerate(folders):
        if any(folder.is_relative_to(other) for other in folders[:number] + folders[number + 1 :]):
            raise InputError(
                f"data.splits: {folder} is also part of another split. Give folders that are apart."
            )
    others = [
        subfolder
        for subfolder in subfolders(levels[-1])
        if not any(folder.is_relative_to(subfolder) or subfolder.is_relative_to(folder) for folder in folders)
    ]
    return SplitFolders(levels, [(split, _skip_repeated_folder(folder)) for split, folder in parts], others)


def _skip_repeated_folder(folder: Path) -> Path:
    """Descend from `train` to `train/train`, which unpacking an archive often creates."""
    inner = subfolders(folder)
    return inner[0] if len(inner) == 1 and inner[0].name.lower() == folder.name.lower() else folder
