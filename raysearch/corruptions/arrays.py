"""The CIFAR-10-C layout: `labels.npy`, and `<name>.npy` with a block of the test set per severity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from raysearch.errors import InputError
from raysearch.spec.final import SEVERITIES


@dataclass(frozen=True)
class ArrayLayout:
    shape: tuple[int, int, int]
    block: int
    """Rows per severity."""
    positions: tuple[int, ...] = field(repr=False)
    """The chosen images' rows within a block."""
    labels: tuple[int, ...] = field(repr=False)
    is_matched: bool
    """Whether each row is known to show the test image in whose place it stands. Labels cannot tell."""

    @classmethod
    def checked(
        cls,
        paths: Sequence[Path],
        shape: tuple[int, int, int],
        labels: np.ndarray,
        origin: np.ndarray,
        is_matched: bool,
    ) -> Self:
        """For the test images with these labels and positions in their source."""
        file = paths[0].with_name("labels.npy")
        stored = _mapped(file)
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
    def choice(self) -> object:
        """What identifies the chosen images."""
        return self.positions, self.labels

    def read(
        self, path: Path, severity: int, batch_size: int, threads: int = 1
    ) -> Iterator[tuple[np.ndarray, Sequence[int]]]:
        """uint8 N×H×W×C, and labels. There is nothing to decode, so `threads` are not needed."""
        rows = np.array(self.positions) + (severity - 1) * self.block
        for start in range(0, len(self), batch_size):
            batch = slice(start, start + batch_size)
            # Mapping the file anew each time releases the pages that the last batch touched.
            yield self._pixels(path)[rows[batch]], self.labels[batch]

    def contents(self, path: Path, severity: int) -> Iterator[bytes]:
        """A cell's chosen images, some at a time."""
        return (pixels.tobytes() for pixels, _ in self.read(path, severity, batch_size=250))

    def files(self, path: Path, severity: int) -> list[Path]:
        return [path]

    def _pixels(self, path: Path) -> np.ndarray:
        channels, height, width = self.shape
        stored = _mapped(path)
        pixels = stored[..., None] if stored.ndim == 3 else stored
        expected = (len(SEVERITIES) * self.block, height, width, channels)
        if pixels.shape != expected or pixels.dtype != np.uint8:
            raise InputError(
                f"{path} holds {stored.dtype} of shape {stored.shape}; "
                f"labels.npy and this data set need uint8 of shape {expected}"
            )
        return pixels


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is truncated, or not a .npy file; delete it and fetch it again") from error
