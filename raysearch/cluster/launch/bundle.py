"""Files that travel together, and that machines keep under a digest of their content."""

import functools
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from raysearch.cluster import transfers

SAMPLE_FILES = 20
FILES_AT_ONCE = 256


@dataclass(frozen=True)
class Bundle:
    """What one path in the spec stands for, or the part of a library's cache that the spec needs."""

    path: str
    """As the spec gives it."""
    root: str
    """A folder that holds the path and all its files."""
    files: tuple[str, ...]
    """From `root`."""
    kind: Literal["data", "model", "weights"]
    """`model` for a user's own files, and `weights` for those that a library has downloaded."""
    can_move: bool = True
    """False for a table that names its images by absolute paths."""

    def __str__(self) -> str:
        name = f"the pretrained weights in {self.path}" if self.kind == "weights" else self.path
        count = f"{len(self.files):,} files, " if len(self.files) > 1 else ""
        return f"{name} ({count}{transfers.size(self.size)})"

    @property
    def sample(self) -> list[str]:
        """A few of its paths, to see whether another machine shares them."""
        step = len(self.files) // SAMPLE_FILES + 1
        return [self.path, *(os.path.join(self.root, name) for name in self.files[::step])]

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(size for size, _, _ in self._stamps)

    def digest(self, note: Callable[[str], None]) -> str:
        """The files are read again only if one of them may have changed."""
        from raysearch.data import cache

        def read_all() -> Any:
            on_percent = transfers.percent_notes(note, f"Reading {self.path}")
            digests: list[str] = []
            with ThreadPoolExecutor(8) as pool:
                for start in range(0, len(self.files), FILES_AT_ONCE):
                    digests += pool.map(self._file_digest, self.files[start : start + FILES_AT_ONCE])
                    on_percent(100 * len(digests) // len(self.files))
            return np.array(cache.key_of(self.files, tuple(digests))[:20])

        key = cache.key_of("bundle", self.root, self.files, tuple(self._stamps))
        return str(cache.remembered(key, read_all))

    @functools.cached_property
    def _stamps(self) -> list[tuple[int, int, int]]:
        statuses = (os.stat(os.path.join(self.root, name)) for name in self.files)
        return [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]

    def _file_digest(self, name: str) -> str:
        with open(os.path.join(self.root, name), "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
