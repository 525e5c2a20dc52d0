"""Downloads and derived arrays that outlive a command. Deleting them costs only time."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.store.atomic import written_whole
from raysearch.store.cache_folder import cache_folder as cache_folder


def key_of(*parts: NDArray[Any] | str | float | tuple[Any, ...]) -> str:
    """A hex digest of arrays and plain Python values."""
    digest = hashlib.sha256()
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode()
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()


def recall(key: str, shelf: str = "derived") -> NDArray[Any] | None:
    try:
        array: NDArray[Any] = np.load(cache_folder() / shelf / f"{key}.npy")
    except (OSError, ValueError, EOFError):
        return None
    return array


def keep(key: str, array: NDArray[Any], shelf: str = "derived") -> None:
    """Save `array` for `recall`, unless the cache is full or read-only."""
    with suppress(OSError), written_whole(cache_folder() / shelf / f"{key}.npy") as file:
        np.save(file, array)


def remembered(key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """The array that is cached under `key`. It is computed and kept if there is none."""
    array = recall(key)
    if array is None:
        array = compute()
        keep(key, array)
    return array
