"""Where a source's images lie: in memory, or in files that are read when they are needed."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
"""Numbers of images within a source, counted through all its splits."""

Keys = NDArray[np.uint64]
"""A digest for each image, such as that of its pixels or of its patient's name. 0 stands for none."""

Content = bytes | NDArray[np.uint8]
"""One image as its source holds it: an encoded file, or pixels, H×W×C."""

QUICK_IMAGES = 5000
SAMPLE_IMAGES = 500
"""A quick look opens every image if there are `QUICK_IMAGES` at most, and otherwise this many."""


def digest_of(content: Content) -> int:
    """The first 64 bits of the SHA-256."""
    data = content if isinstance(content, bytes) else content.tobytes()
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


class Images(ABC):
    """Random access to the images of a source. Picklable, and safe to read from several threads."""

    @abstractmethod
    def read(self, row: int) -> Content: ...

    @abstractmethod
    def name(self, row: int) -> str:
        """How the user finds this image."""

    def path(self, row: int) -> str | None:
        """The image's file, if it has one."""
        return None

    def reachable(self, row: int) -> bool:
        """Whether this machine can read the image, without fetching it."""
        return True


class Encoded(Images):
    """Images that are slow to decode, so that what was learnt about them is worth keeping."""

    @abstractmethod
    def stamp(self, row: int) -> str:
        """Cheap to get, and different whenever the image may have changed."""

    def sample(self, rows: Rows) -> tuple["Images", Rows] | None:
        """A few images that stand for `rows`, or None if it is quick to open them all."""
        return (self, rows[:: -(-len(rows) // SAMPLE_IMAGES)]) if len(rows) > QUICK_IMAGES else None


class Arrays(Images):
    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self.pixels = pixels  # N×H×W×C

    def read(self, row: int) -> Content:
        image: NDArray[np.uint8] = self.pixels[row]
        return image

    def name(self, row: int) -> str:
        return f"image {row}"


class Files(Encoded):
    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.folder = str(folder)
        # One array rather than a million strings: Ray shares it between a node's workers.
        self.names = np.array([os.fsencode(name) for name in names], dtype=np.bytes_)

    def read(self, row: int) -> Content:
        with open(self.name(row), "rb", buffering=0) as file:
            return file.read()

    def name(self, row: int) -> str:
        return os.path.join(self.folder, os.fsdecode(self.names[row]))

    def path(self, row: int) -> str:
        return os.fsencode(self.name(row)).decode(errors="backslashreplace")

    def reachable(self, row: int) -> bool:
        return os.access(self.name(row), os.R_OK)

    def stamp(self, row: int) -> str:
        try:
            status = os.stat(self.name(row))
        except OSError:
            return ""
        return f"{self.names[row]!r} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
