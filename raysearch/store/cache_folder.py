"""Where a machine keeps what it can fetch or compute again, and how that gives up its room."""

import contextlib
import errno
import os
import re
import shutil
import time
from pathlib import Path

GIB = 2**30
SHELF_BYTES = {"random-crops": 8 * GIB, "damaged": 4 * GIB, "features": 2 * GIB, "decoded": 8 * GIB}
"""The subfolders that have a bound."""
DISPOSABLE = (*SHELF_BYTES, "derived", "run-inputs", "parquet")
"""The subfolders whose files are made again when they are missing, in the order in which they go."""
IN_USE_SECONDS = 15 * 60
"""A full shelf keeps what was used this recently. Otherwise each pass would push out what the next needs."""
ENTRY = re.compile(r"[0-9a-f]{16,64}(\.npy|\.images|\.pixels)?")
"""An entry is named by a digest. Any other file is not raysearch's to remove."""
RESERVE_BYTES = 2**29
"""The cache leaves this much of its disk free, or a tenth of a small disk."""


def cache_folder() -> Path:
    return Path(os.environ.get("RAYSEARCH_CACHE") or "~/.cache/raysearch").expanduser()


def nearest_existing(path: Path) -> Path:
    """The path, or else the folder in which it would be made."""
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())


def cache_has_room(size: int) -> bool:
    """Whether an entry of this many bytes leaves the reserve free."""
    disk = shutil.disk_usage(nearest_existing(cache_folder()))
    return disk.free - size >= min(RESERVE_BYTES, disk.total // 10)


def shelf_has_room(shelf: str, size: int) -> bool:
    """Whether `size` more bytes fit within the shelf's bound, once entries that are not in use have gone."""
    found = entries(shelf)
    excess = sum(status.st_size for _, status in found) + size - SHELF_BYTES[shelf]
    idle = [(path, status) for path, status in found if time.time() - status.st_mtime > IN_USE_SECONDS]
    if sum(status.st_size for _, status in idle) < excess:
        return False
    for path, status in idle:
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            excess -= status.st_size
    return excess <= 0


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def entries(shelf: str) -> list[tuple[Path, os.stat_result]]:
    """The files in one of the cache's subfolders, oldest first."""
    found = []
    with contextlib.suppress(OSError):
        for path in (cache_folder() / shelf).iterdir():
            if ENTRY.fullmatch(path.name):
                with contextlib.suppress(OSError):  # Another process has removed it.
                    found.append((path, path.stat()))
    return sorted(found, key=lambda entry: entry[1].st_mtime_ns)


def give_up_room(place: Path, size: int, shelves: tuple[str, ...] = DISPOSABLE) -> int:
    """Remove entries from the disk of `place` until `size` bytes have gone. Returns how many did."""
    disk = nearest_existing(place).stat().st_dev
    freed = 0
    for shelf in shelves:
        for path, status in entries(shelf):
            if freed >= size:
                return freed
            if status.st_dev == disk:
                with contextlib.suppress(OSError):
                    path.unlink()
                    freed += _bytes_on_disk(status)
    return freed


def _bytes_on_disk(status: os.stat_result) -> int:
    """A file of pixels takes no room for the images that nobody has written yet."""
    return min(status.st_size, max(status.st_blocks, 1) * 512)
