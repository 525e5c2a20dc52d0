"""A split's decoded images in one file of the cache, which all workers on a machine fill and read.

The file has a place for each image, and then a checksum for each. Whoever needs an image first writes it.
Two processes that do so at once write the same bytes, so there are no locks.

Images are read by offset and not through a memory map. That is the same one copy from the system's file
cache, but a full disk or a file that another machine removes gives an error, where a map kills the process.
"""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from raysearch.store.cache_folder import cache_folder, cache_has_room, shelf_has_room

Pixels = NDArray[np.uint8]
CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class PixelFile:
    """It is open only during a call. So memory stays flat, and removing the file frees its disk at once."""

    path: Path
    images: int
    image_bytes: int

    @classmethod
    def find(cls, shelf: str, key: str, images: int, image_bytes: int) -> "PixelFile | None":
        """The file of this key, made empty if there is none. None if the cache has no room for it."""
        file = cls(cache_folder() / shelf / f"{key}.pixels", images, image_bytes)
        try:
            if not file.path.exists():
                if not (cache_has_room(file.size) and shelf_has_room(shelf, file.size)):
                    return None
                file.path.parent.mkdir(parents=True, exist_ok=True)
            file.path.touch()  # It is in use, which keeps it on a full shelf.
            if file.path.stat().st_size != file.size:
                os.truncate(file.path, file.size)
        except OSError:
            return None
        return file

    @property
    def size(self) -> int:
        return self.images * (self.image_bytes + CHECKSUM_BYTES)

    def read(self, positions: list[int], batch: Pixels) -> list[int]:
        """Copy these images into `batch`. Returns the rows of `batch` whose image is missing or damaged."""
        try:
            with self.path.open("rb", buffering=0) as file:
                return [
                    row
                    for row, position in enumerate(positions)
                    if not self._copy(file.fileno(), position, batch[row])
                ]
        except OSError:  # The file has given way.
            return list(range(len(positions)))

    def _copy(self, descriptor: int, position: int, image: Pixels) -> bool:
        checksum = os.pread(descriptor, CHECKSUM_BYTES, self._checksum_offset(position))
        if not any(checksum):
            return False
        os.preadv(descriptor, [image.data], position * self.image_bytes)
        return checksum == self._checksum(position, image)

    def write(self, images: dict[int, Pixels]) -> None:
        """Save these contiguous images by position, unless the disk is nearly full or the file has gone."""
        with suppress(OSError):
            if not cache_has_room(len(images) * self.image_bytes):
                return
            with self.path.open("r+b", buffering=0) as file:
                for position, image in images.items():
                    os.pwrite(file.fileno(), image.data, position * self.image_bytes)
                    os.pwrite(file.fileno(), self._checksum(position, image), self._checksum_offset(position))

    def _checksum_offset(self, position: int) -> int:
        return self.images * self.image_bytes + position * CHECKSUM_BYTES

    def _checksum(self, position: int, image: Pixels) -> bytes:
        """A CRC of the image and of where it belongs. It is never all zeros, as an empty place is."""
        place = zlib.crc32(f"{self.path.name} {position}".encode())
        return (zlib.crc32(image.data, place) + 1).to_bytes(CHECKSUM_BYTES)
