"""Random access to the images in Parquet files.

Parquet is read a row group at a time, and training wants single images in random order. So each machine
copies a file's image column into its cache when it first needs it: N + 1 offsets, then the encoded images.

An Arrow IPC file is no substitute: opening it for each image is several times slower, and keeping it mapped
makes each worker's resident memory grow to the file's size.
"""

import struct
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
        path = cache_folder() / "parquet" / self.key
        if not path.exists():
            self._unpack(path)
        with path.open("rb") as file:
            file.seek(8 * row)
            start, end = struct.unpack("<2q", file.read(16))
            file.seek(start)
            return file.read(end - start)

    def _unpack(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    self._copy_images(path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{self.path} cannot be unpacked into {path.parent}: {error}. "
                "If that folder is full or read-only, set RAYSEARCH_CACHE."
            ) from error

    def contents(self) -> Iterator[bytes]:
        """Each image in order, straight from the file."""
        with file_system(self.source)[0].open_input_file(self.path) as file:
            table = pq.ParquetFile(file, buffer_size=2**23, pre_buffer=False)
            for batch in table.iter_batches(256, columns=[self.column], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""

    def _copy_images(self, path: Path) -> None:
        offsets = [8 * (self.rows + 1)]
        with written_whole(path) as out:
            out.seek(offsets[0])
            for content in self.contents():
                offsets.append(offsets[-1] + out.write(content))
            if len(offsets) != self.rows + 1:
                raise InputError(f"{self.path} changed during the run. Run the command again.")
            out.seek(0)
            out.write(struct.pack(f"<{len(offsets)}q", *offsets))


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
