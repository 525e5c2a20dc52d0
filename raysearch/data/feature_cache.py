"""The features of batches of images, on disk. Deleting them costs only time."""

import os
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache

SHELF = "features"
MAX_BYTES = 2 * 2**30
WRITES_BETWEEN_TRIMS = 200


class FeatureCache:
    """Every process on the machine shares it. Beyond `MAX_BYTES`, the oldest batches go."""

    def __init__(self) -> None:
        self._writes = 0

    def recall(self, key: str) -> NDArray[np.float32] | None:
        return cache.recall(key, SHELF)

    def keep(self, key: str, features: NDArray[np.float32]) -> None:
        cache.keep(key, features, SHELF)
        self._writes += 1
        if self._writes % WRITES_BETWEEN_TRIMS == 1:
            with suppress(OSError):  # The cache is read-only, or another process trims it too.
                self._trim()

    def _trim(self) -> None:
        total = 0
        for file in sorted(
            os.scandir(cache.cache_folder() / SHELF), key=lambda file: -file.stat().st_mtime_ns
        ):
            total += file.stat().st_size
            if total > MAX_BYTES:
                os.unlink(file)
