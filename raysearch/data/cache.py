"""Downloads and derived arrays that outlive a command. Deleting them costs only time."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.store.atomic import written_whole
from raysearch.store.cache_folder import cache_folder as cache_folder
from raysearch.store.cache_folder import cache_has_room

CHECKSUM_BYTES = 4


def key_of(*parts: NDArray[Any] | str | float | tuple[Any, ...]) -> str:
    """A hex digest of arrays and plain Python values."""
    digest = hashlib.sha256()
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode()
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()


def recall(key: str, shelf: str = "derived") -> NDArray[Any] | None:
    """The array that was kept under `key`. None if there is none, or its file is damaged."""
    try:
        with (cache_folder() / shelf / f"{key}.npy").open("rb") as file:
            array: NDArray[Any] = np.load(file)
            file.seek(-CHECKSUM_BYTES, os.SEEK_END)
            saved_checksum = file.read()
    except Exception:  # numpy parses the header as Python, so damage there raises all kinds.
        return None
    return array if saved_checksum == _checksum(key, array) else None


def keep(key: str, array: NDArray[Any], shelf: str = "derived") -> None:
    """Save `array` for `recall`, unless the cache's disk is nearly full or read-only."""
    with suppress(OSError):
        if cache_has_room(array.nbytes):
            with written_whole(cache_folder() / shelf / f"{key}.npy") as file:
                np.save(file, array)
                file.write(_checksum(key, array))


def _checksum(key: str, array: NDArray[Any]) -> bytes:
    """A CRC, which shows damage and keeps up with a disk."""
    description = zlib.crc32(ascii((key, array.dtype.descr, array.shape)).encode())
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return zlib.crc32(content.data, description).to_bytes(CHECKSUM_BYTES)


def remembered(key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """The array that is cached under `key`. It is computed and kept if there is none."""
    array = recall(key)
    if array is None:
        array = compute()
        keep(key, array)
    return array
