"""The ImageNet-C layout: `<name>/<severity>/<class>/<image>`, already cropped, so never resized."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from raysearch.errors import InputError
from raysearch.spec.final import SEVERITIES

SUFFIXES = (".jpeg", ".jpg", ".png")


@dataclass(frozen=True)
class FolderLayout:
    shape: tuple[int, int, int]
    classes: tuple[str, ...] = field(repr=False)
    count: int
    listing: str
    """A digest of a cell's file names. The names themselves are too many to carry around."""

    @classmethod
    def checked(
        cls, paths: Sequence[Path], shape: tuple[int, int, int], classes: Sequence[str], count: int
    ) -> Self:
        folders = cls(shape, tuple(classes), count, _digest(_list(paths[0] / "1", classes)))
        for path in paths:
            for severity in SEVERITIES:
                next(folders.read(path, severity, batch_size=1))
        return folders

    def __len__(self) -> int:
        return self.count

    @property
    def choice(self) -> object:
        """What identifies the chosen images."""
        return self.classes, self.listing, self.count

    def read(self, path: Path, severity: int, batch_size: int) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
        """uint8 N×H×W×C, and labels."""
        chosen = self._chosen(path / str(severity))
        while batch := list(islice(chosen, batch_size)):
            files, labels = zip(*batch, strict=True)
            yield np.stack([self._decode(file) for file in files]), labels

    def sample(self, path: Path, severity: int) -> bytes:
        """The first few files of a cell, undecoded, since JPEG decoders differ."""
        return b"".join(file.read_bytes() for file, _ in islice(self._chosen(path / str(severity)), 8))

    def _chosen(self, cell: Path) -> Iterator[tuple[Path, int]]:
        """The first file of every class, then the second, and so on, with their labels."""
        by_class = _list(cell, self.classes)
        if (present := sum(map(len, by_class))) < self.count:
            raise InputError(
                f"{cell} holds {present} images, but {self.count} are needed; "
                "unpack the set again, or lower `final.corruptions.images`"
            )
        if _digest(by_class) != self.listing:
            raise InputError(
                f"{cell} does not hold the same file names as severity 1 of the first corruption; "
                "unpack the set again"
            )
        # Neighbouring wnids are related, so fewer images than classes must not mean the first classes.
        order = sorted(range(len(self.classes)), key=_digest)
        files = (
            (cell / self.classes[label] / names[label], label)
            for names in zip_longest(*by_class)
            for label in order
            if names[label]
        )
        return islice(files, self.count)

    def _decode(self, file: Path) -> np.ndarray:
        channels, height, width = self.shape
        try:
            with Image.open(file) as image:
                pixels = np.atleast_3d(np.asarray(image.convert("RGB" if channels == 3 else "L")))
        except OSError as error:
            raise InputError(f"{file} is not a readable image ({error}); unpack the set again") from error
        if pixels.shape[:2] != (height, width):
            raise InputError(
                f"{file} is {pixels.shape[0]}×{pixels.shape[1]} px, but the data is {height}×{width}. "
                "Corrupted images are never resized; use `source: generated` at this size."
            )
        return pixels


def _list(cell: Path, classes: Sequence[str]) -> list[list[str]]:
    """Each class's image names, sorted."""
    _check_classes(cell, classes)
    return [_images(f"{cell}/{name}") for name in classes]


def _check_classes(cell: Path, classes: Sequence[str]) -> None:
    if not cell.is_dir():
        raise InputError(f"{cell.parent} lacks severity {cell.name}; it needs the folders 1 to 5")
    present = {entry.name for entry in os.scandir(cell) if entry.is_dir() and not entry.name.startswith(".")}
    for problem, names in (("lacks", set(classes) - present), ("also has", present - set(classes))):
        if names:
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            raise InputError(
                f"the classes in {cell} do not match the data set's: it {problem} `{min(names)}`{more}. "
                "Give the set made from this data, or use `source: generated`."
            )


def _images(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name.lower().endswith(SUFFIXES) and name[0] != ".")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
