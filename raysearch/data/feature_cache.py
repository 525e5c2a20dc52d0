"""The features of batches of images, on disk. Deleting them costs only time."""

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache
from raysearch.store.cache_folder import cache_folder, entries, give_up_room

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
            excess = sum(status.st_size for _, status in entries(SHELF)) - MAX_BYTES
            if excess > 0:
                give_up_room(cache_folder() / SHELF, excess, (SHELF,))
