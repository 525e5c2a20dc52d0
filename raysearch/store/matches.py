"""A detector's matches, which stay on disk until they are needed, and the sums that are kept of them.

At COCO's size, one model under one condition has megabytes of matches, and a run has hundreds of those cells.
"""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.spec.identity import digest
from raysearch.store.folder import Folder
from raysearch.version import __version__

SUMS = "sums.npz"
Sum = NDArray[Any]


class Sums:
    """Arrays that are slow to work out from matches. Their file is a cache: without it, they are redone."""

    def __init__(self, folder: Folder | None = None) -> None:
        self._folder = folder
        self._used: dict[str, Sum] = {}
        self.on_new: Callable[[], None] | None = None
        """Called as each one is worked out."""

    def get(self, depends_on: object, work_out: Callable[[], Sum]) -> Sum:
        """`depends_on` is all that the array is a function of."""
        key = digest([__version__, depends_on])
        if key in self._saved:
            self._used[key] = self._saved[key]
        elif key not in self._used:
            self._used[key] = work_out()
            if self.on_new:
                self.on_new()
        return self._used[key]

    def save(self) -> None:
        """Those that were asked for replace the file."""
        if self._folder and self._used.keys() != self._saved.keys():
            file = io.BytesIO()
            np.savez(file, allow_pickle=False, **self._used)
            self._folder.write(SUMS, file.getvalue())

    @cached_property
    def _saved(self) -> dict[str, Sum]:
        content = self._folder.read(SUMS) if self._folder else None
        try:
            return dict(np.load(io.BytesIO(content))) if content else {}
        except (zipfile.BadZipFile, ValueError, OSError, EOFError, RuntimeError):
            return {}


@dataclass(frozen=True, eq=False)
class StoredMatches:
    """Stands for the bytes of one cell's matches."""

    checksum: str
    read: Callable[[], bytes]
    sums: Sums
