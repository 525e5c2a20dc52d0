"""Random access to the images in Parquet files.

Parquet is read a row group at a time, and training wants single images in random order. So each machine
copies a file's image column into its cache when it first needs it: a `ROW` for each image, then the images.

An Arrow IPC file is no substitute: opening it for each image is several times slower, and keeping it mapped
makes each worker's resident memory grow to the file's size.
"""

import errno
import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from pyarrow import fs

from raysearch.data.cache import cache_folder, key_of
from raysearch.data.images import QUICK_IMAGES, SAMPLE_IMAGES, Content, Encoded, Images, Rows
from raysearch.errors import InputError
from raysearch.store.atomic import written_whole
from raysearch.store.cache_folder import SHELF_BYTES, cache_has_room, give_up_room

ROW = struct.Struct("<QII")
"""An image's offset, size and checksum."""
MEMORY_BYTES = 2**30
"""Where the cache has no room, a process holds files of this many bytes in all in memory."""
_IN_MEMORY: dict[str, list[bytes]] = {}


def file_system(source: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(source) if "://" in source else (fs.LocalFileSystem(), source)


@dataclass(frozen=True)
class Shard:
    """The image column of one Parquet file."""

    source: str
    path: str
    column: str
    rows: int
    version: tuple[int, int]
    """The file's size and time of change."""

    @cached_property
    def key(self) -> str:
        return key_of(self.source, self.path, self.column, self.version)

    def read(self, row: int) -> bytes:
        if self.key in _IN_MEMORY:
            return _IN_MEMORY[self.key][row]
        path = cache_folder() / "parquet" / f"{self.key}.images"
        if (content := _read_copy(path, row)) is not None:
            return content
        try:
            return self._unpack(path, row)
        except (OSError, pa.ArrowException) as error:
            return self._hold_in_memory(path, error)[row]

    def _unpack(self, path: Path, row: int) -> bytes:
        """Write the copy, which is missing or damaged, unless another process does so first."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (content := _read_copy(path, row)) is not None:
                return content
            path.unlink(missing_ok=True)
            path.with_suffix("").unlink(missing_ok=True)  # An earlier version's copy, without checksums.
            if not cache_has_room(self.version[0]):
                give_up_room(path, self.version[0], (*SHELF_BYTES, "derived"))
            if not cache_has_room(self.version[0]) and self._fits_in_memory():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._copy_images(path)
            if (content := _read_copy(path, row)) is None:
                raise OSError("its copy cannot be read back")
            return content

    def _fits_in_memory(self) -> bool:
        held = sum(len(content) for contents in list(_IN_MEMORY.values()) for content in contents)
        return held + self.version[0] <= MEMORY_BYTES

    def _hold_in_memory(self, path: Path, cause: Exception) -> list[bytes]:
        """In place of a cache that is full or read-only."""
        if not self._fits_in_memory():
            raise InputError(
                f"{self.path} cannot be unpacked into {path.parent}: {cause}. "
                "If that folder is full or read-only, set RAYSEARCH_CACHE."
            ) from cause
        try:
            contents = list(self.contents())
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.path} cannot be read as Parquet: {error}") from error
        self._check_count(len(contents))
        return _IN_MEMORY.setdefault(self.key, contents)

    def contents(self) -> Iterator[bytes]:
        """Each image in order, straight from the file."""
        with file_system(self.source)[0].open_input_file(self.path) as file:
            table = pq.ParquetFile(file, buffer_size=2**23, pre_buffer=False)
            for batch in table.iter_batches(256, columns=[self.column], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""

    def _copy_images(self, path: Path) -> None:
        table = []
        with written_whole(path) as out:
            out.seek(ROW.size * self.rows)
            for row, content in enumerate(self.contents()):
                table.append(ROW.pack(out.tell(), len(content), _checksum(row, content)))
                out.write(content)
            self._check_count(len(table))
            out.seek(0)
            out.writelines(table)

    def _check_count(self, rows: int) -> None:
        if rows != self.rows:
            raise InputError(f"{self.path} changed during the run. Run the command again.")


def _read_copy(path: Path, row: int) -> bytes | None:
    """None if the copy is missing, or this image in it is damaged."""
    try:
        with path.open("rb") as file:
            file.seek(ROW.size * row)
            start, size, checksum = ROW.unpack(file.read(ROW.size))
            if start + size > os.fstat(file.fileno()).st_size:
                return None
            file.seek(start)
            content = file.read(size)
    except (OSError, struct.error):
        return None
    return content if _checksum(row, content) == checksum else None


def _checksum(row: int, content: bytes) -> int:
    """It starts above 0, so that a block of zeros is no valid row."""
    return zlib.crc32(content, row + 1)


class Shards(Encoded):
    """The images of several Parquet files, numbered consecutively."""

    def __init__(self, shards: list[Shard]) -> None:
        self.shards = shards
        self.starts = [0, *accumulate(shard.rows for shard in shards)]

    def read(self, row: int) -> Content:
        shard, row = self._find(row)
        return shard.read(row)

    def name(self, row: int) -> str:
        shard, row = self._find(row)
        return f"{shard.path} row {row}"

    def reachable(self, row: int) -> bool:
        shard, _ = self._find(row)
        try:
            return bool(file_system(shard.source)[0].get_file_info(shard.path).size == shard.version[0])
        except (OSError, pa.ArrowException):
            return False

    def stamp(self, row: int) -> str:
        shard, row = self._find(row)
        return f"{shard.key} {row}"

    def sample(self, rows: Rows) -> tuple[Images, Rows] | None:
        """Sample the first rows of the first file, since random rows would need whole files fetched."""
        if self.starts[-1] <= QUICK_IMAGES and "://" not in self.shards[0].source:
            return None
        first = _FirstRows(self.shards[0])
        return first, np.arange(len(first.contents))

    def _find(self, row: int) -> tuple[Shard, int]:
        number = bisect_right(self.starts, row) - 1
        return self.shards[number], row - self.starts[number]


class _FirstRows(Shards):
    def __init__(self, shard: Shard) -> None:
        super().__init__([shard])
        try:
            self.contents = list(islice(shard.contents(), SAMPLE_IMAGES))
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{shard.path} cannot be read as Parquet: {error}") from error

    def read(self, row: int) -> Content:
        return self.contents[row]
