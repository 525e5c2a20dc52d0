"""The files in a folder, in an order that is the same on every system."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

IMAGE_ENDINGS = tuple(".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm".split())  # noqa: SIM905
CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_ENDINGS)


def is_clutter(name: str) -> bool:
    """What operating systems leave in folders."""
    return name.startswith(".") or name.lower() in CLUTTER


def entries(folder: Path) -> list[os.DirEntry[str]]:
    visible = (entry for entry in os.scandir(folder) if not is_clutter(entry.name))
    return sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def walk(folder: Path) -> Iterator[str]:
    """The files at any depth, through links."""
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry.path
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(Path(entry.path).resolve())):
            yield from walk(Path(entry.path))


def within(root: Path, path: str) -> str:
    return path.removeprefix(f"{root}{os.sep}")
