"""The features of batches of images, on disk. Deleting them costs only time."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from raysearch.data.cache import cache_folder
from raysearch.store.atomic import written_whole

MAX_BYTES = 2 * 2**30
WRITES_BETWEEN_TRIMS = 200


class FeatureCache:
    """Every process on the machine shares it. Beyond `MAX_BYTES`, the oldest batches go."""

    def __init__(self) -> None:
        self._folder: Path = cache_folder() / "features"
        self._writes = 0

    def recall(self, key: str) -> NDArray[np.float32] | None:
        try:
            features: NDArray[np.float32] = np.load(self._folder / f"{key}.npy")
        except (OSError, ValueError, EOFError):
            return None
        return features

    def keep(self, key: str, features: NDArray[np.float32]) -> None:
        """Does nothing where the disk is full or read-only."""
        with suppress(OSError):
            with written_whole(self._folder / f"{key}.npy") as file:
                np.save(file, features)
            self._writes += 1
            if self._writes % WRITES_BETWEEN_TRIMS == 1:
                self._trim()

    def _trim(self) -> None:
        total = 0
        for file in sorted(os.scandir(self._folder), key=lambda file: -file.stat().st_mtime_ns):
            total += file.stat().st_size
            if total > MAX_BYTES:
                os.unlink(file)
