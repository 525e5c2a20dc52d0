"""Read stored corruptions in the two published layouts: NumPy arrays and image folders.

A cell is one corruption at one severity.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from raysearch.corruptions.matching import match_files
from raysearch.errors import InputError
from raysearch.spec.final import SEVERITIES


@dataclass(frozen=True)
class ArrayLayout:
    """The CIFAR-10-C layout: `labels.npy`, and `<name>.npy` with one copy of the test set per severity."""

    shape: tuple[int, int, int]
    block: int
    """Rows per severity."""
    positions: tuple[int, ...] = field(repr=False)
    """The chosen images' rows within a block."""
    labels: tuple[int, ...] = field(repr=False)
    is_matched: bool
    """Whether the rows are known to be corrupted copies of the test images. Equal labels do not prove it."""

    @classmethod
    def checked(
        cls,
        paths: Sequence[Path],
        shape: tuple[int, int, int],
        labels: np.ndarray,
        origin: np.ndarray,
        is_matched: bool,
    ) -> Self:
        """Open the arrays, and check them against the test images' labels and positions in their source."""
        file = paths[0].with_name("labels.npy")
        stored = _memory_map(file)
        block, rest = divmod(stored.size, len(SEVERITIES))
        if stored.ndim != 1 or rest or block <= origin.max():
            raise InputError(
                f"{file} has shape {stored.shape}; it should hold one label per image for five severities "
                f"of a test set with at least {origin.max() + 1} images"
            )
        if wrong := (stored.reshape(-1, block)[:, origin] != labels).any(axis=0).sum():
            raise InputError(
                f"{file} does not match the test set's labels on {wrong} of {len(labels)} images. It needs "
                "the same test set in the same order; otherwise use `source: generated`."
            )
        arrays = cls(shape, block, tuple(origin.tolist()), tuple(labels.tolist()), is_matched)
        for path in paths:
            arrays._pixels(path)
        return arrays

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def selection(self) -> object:
        """A value that identifies the chosen images, for the set's fingerprint."""
        return self.positions, self.labels

    def read(
        self, path: Path, severity: int, batch_size: int, threads: int = 1
    ) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
        """Yield batches of uint8 N×H×W×C images with their labels. Nothing is decoded, so no threads run."""
        rows = np.array(self.positions) + (severity - 1) * self.block
        for start in range(0, len(self), batch_size):
            batch = slice(start, start + batch_size)
            # Mapping the file anew each time releases the pages that the last batch touched.
            yield self._pixels(path)[rows[batch]], self.labels[batch]

    def contents(self, path: Path, severity: int) -> Iterator[bytes]:
        """Yield the raw bytes of a cell's chosen images, a batch at a time."""
        return (pixels.tobytes() for pixels, _ in self.read(path, severity, batch_size=250))

    def files(self, path: Path, severity: int) -> list[Path]:
        return [path]

    def _pixels(self, path: Path) -> np.ndarray:
        channels, height, width = self.shape
        stored = _memory_map(path)
        pixels = stored[..., None] if stored.ndim == 3 else stored
        expected = (len(SEVERITIES) * self.block, height, width, channels)
        if pixels.shape != expected or pixels.dtype != np.uint8:
            raise InputError(
                f"{path} holds {stored.dtype} of shape {stored.shape}; "
                f"labels.npy and this data set need uint8 of shape {expected}"
            )
        return pixels


def _memory_map(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is truncated, or not a .npy file; delete it and fetch it again") from error


SUFFIXES = (".jpeg", ".jpg", ".png")


@dataclass(frozen=True)
class FolderLayout:
    """The ImageNet-C layout: `<name>/<severity>/<class>/<image>`. The images are never resized."""

    shape: tuple[int, int, int]
    classes: tuple[str, ...] = field(repr=False)
    positions: tuple[int, ...] = field(repr=False)
    """The chosen images' places among the sorted file names of their classes, in the test split's order."""
    labels: tuple[int, ...] = field(repr=False)
    is_matched: bool
    """Whether the files are known to be corrupted copies of the test images."""
    listing: str
    """A digest of a cell's file names. The names themselves are too many to carry around."""

    @classmethod
    def checked(
        cls,
        paths: Sequence[Path],
        shape: tuple[int, int, int],
        classes: Sequence[str],
        test: tuple[np.ndarray, np.ndarray, Sequence[str]],
        images: int | None,
    ) -> Self:
        """Open and check the folders for the first `images` of `test`: its labels, origins and file names."""
        by_class, labels = _images_by_class(paths[0] / "1", classes), tuple(test[0][:images].tolist())
        positions, is_matched = match_files(by_class, *test)
        folders = cls(shape, tuple(classes), tuple(positions[:images]), labels, is_matched, _digest(by_class))
        for path in paths:
            for severity in SEVERITIES:
                next(folders.read(path, severity, batch_size=1))
        return folders

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def selection(self) -> object:
        """A value that identifies the chosen images, for the set's fingerprint."""
        return self.classes, self.listing, self.positions, self.labels

    def read(
        self, path: Path, severity: int, batch_size: int, threads: int = 1
    ) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
        """Yield batches of uint8 N×H×W×C images with their labels, decoded by `threads` threads."""
        chosen = self._chosen_files(path / str(severity))
        with ThreadPoolExecutor(threads, thread_name_prefix="decode") as pool:
            while batch := list(islice(chosen, batch_size)):
                files, labels = zip(*batch, strict=True)
                yield np.stack(list(pool.map(self._decode, files))), labels

    def contents(self, path: Path, severity: int) -> Iterator[bytes]:
        """Yield the bytes of a cell's chosen files. They stay encoded, because JPEG decoders differ."""
        return (file.read_bytes() for file in self.files(path, severity))

    def files(self, path: Path, severity: int) -> list[Path]:
        return [file for file, _ in self._chosen_files(path / str(severity))]

    def _chosen_files(self, cell: Path) -> Iterator[tuple[Path, int]]:
        """Check a cell's folder, and return its chosen files with their labels."""
        by_class = _images_by_class(cell, self.classes)
        if (present := sum(map(len, by_class))) < len(self):
            raise InputError(
                f"{cell} holds {present} images, but {len(self)} are needed; "
                "unpack the set again, or lower `final.corruptions.images`"
            )
        if _digest(by_class) != self.listing:
            raise InputError(
                f"{cell} does not hold the same file names as severity 1 of the first corruption; "
                "unpack the set again"
            )
        places = list(zip(self.labels, self.positions, strict=True))
        if short := [self.classes[label] for label, position in places if position >= len(by_class[label])]:
            raise InputError(
                f"{cell} holds fewer images of `{short[0]}` than the test split; give the set that was made "
                "from it, or lower `final.corruptions.images`"
            )
        return ((cell / self.classes[label] / by_class[label][position], label) for label, position in places)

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


def _images_by_class(cell: Path, classes: Sequence[str]) -> list[list[str]]:
    """Return the sorted image names of each class."""
    _check_classes(cell, classes)
    return [_image_names(f"{cell}/{name}") for name in classes]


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


def _image_names(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name.lower().endswith(SUFFIXES) and name[0] != ".")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
