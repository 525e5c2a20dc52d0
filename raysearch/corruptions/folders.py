"""The ImageNet-C layout: `<name>/<severity>/<class>/<image>`, already cropped, so never resized."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from raysearch.errors import InputError
from raysearch.spec.final import SEVERITIES

SUFFIXES = (".jpeg", ".jpg", ".png")
Files = list[tuple[int, str]]
"""Each image's label, and its path within a cell."""


@dataclass(frozen=True)
class Folders:
    shape: tuple[int, int, int]
    classes: tuple[str, ...] = field(repr=False)
    count: int
    choice: str
    """A digest of the chosen files' names and labels. The names themselves are too many to carry around."""

    @classmethod
    def checked(
        cls, paths: Sequence[Path], shape: tuple[int, int, int], classes: Sequence[str], count: int
    ) -> Self:
        folders = cls(shape, tuple(classes), count, _digest(_choose(paths[0] / "1", classes, count)))
        for path in paths:
            for severity in SEVERITIES:
                next(folders.read(path, severity, batch_size=1))
        return folders

    def __len__(self) -> int:
        return self.count

    def read(self, path: Path, severity: int, batch_size: int) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
        """uint8 N×H×W×C, and labels."""
        cell = path / str(severity)
        files = _choose(cell, self.classes, self.count)
        if _digest(files) != self.choice:
            raise InputError(
                f"{cell} does not hold the same file names as the other corruptions and severities; "
                "unpack the set again"
            )
        for start in range(0, len(files), batch_size):
            labels, names = zip(*files[start : start + batch_size], strict=True)
            yield np.stack([self._decode(cell / name) for name in names]), labels

    def sample(self, path: Path, severity: int) -> bytes:
        """The first few files of a cell, undecoded, since JPEG decoders differ."""
        cell = path / str(severity)
        return b"".join((cell / name).read_bytes() for _, name in _choose(cell, self.classes, self.count)[:8])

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


def _choose(cell: Path, classes: Sequence[str], count: int) -> Files:
    """The first file of every class, then the second, and so on."""
    _check_classes(cell, classes)
    # Neighbouring wnids are related, so fewer images than classes must not mean the first classes.
    order = sorted(enumerate(classes), key=lambda pair: _digest(pair[1]))
    by_class = [[(label, f"{name}/{file}") for file in _images(f"{cell}/{name}")] for label, name in order]
    files = list(islice(filter(None, chain.from_iterable(zip_longest(*by_class))), count))
    if len(files) < count:
        raise InputError(
            f"{cell} holds {len(files)} images, but {count} are needed; "
            "unpack the set again, or lower `final.corruptions.images`"
        )
    return files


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
