"""Downloads and derived arrays that outlive a command. Deleting them costs only time."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL
import torch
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


@cache
def code_version() -> str:
    """A digest of the code that decodes and damages images, so that no other code's results are used."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    checksums = tuple(zlib.crc32(source.read_bytes()) for source in sources)
    return key_of(checksums, PIL.__version__, np.__version__, str(torch.__version__))


def recall(key: str, shelf: str = "derived") -> NDArray[Any] | None:
    """The array that was kept under `key`. None if there is none, or its file is damaged."""
    path = cache_folder() / shelf / f"{key}.npy"
    try:
        with path.open("rb") as file:
            array: NDArray[Any] = np.load(file)
            file.seek(-CHECKSUM_BYTES, os.SEEK_END)
            saved_checksum = file.read()
    except Exception:  # numpy parses the header as Python, so damage there raises all kinds.
        return None
    if saved_checksum != _checksum(key, array):
        return None
    with suppress(OSError):
        os.utime(path)  # What was used last goes last.
    return array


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
