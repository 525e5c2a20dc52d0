"""Tensors that many trials need, such as a batch's noise or features. Deleting them costs only time."""

from collections.abc import Callable

import torch
from torch import Tensor

from raysearch.data import cache, gpu_cache
from raysearch.hardware import send
from raysearch.store.cache_folder import SHELF_BYTES, shelf_has_room

CHECKS_PER_SHELF = 64
"""Measuring a shelf is slow, so room is sought for this fraction of it at a time."""


class BatchCache:
    """One bounded shelf of the cache folder, which every process on the machine shares."""

    def __init__(self, shelf: str) -> None:
        self._shelf = shelf
        self._has_room = False
        self._bytes_until_check = 0

    def remembered(self, key: str | None, device: torch.device, compute: Callable[[], Tensor]) -> Tensor:
        """The tensor of this key, from the GPU, the disk or `compute`. Never change it in place.

        Without a key it is computed, and not kept.
        """
        if key is None:
            return send(compute(), device)
        held: Tensor | None = gpu_cache.recall(key, device)
        if held is not None:
            return held

        saved = cache.recall(key, self._shelf)
        if saved is None:
            tensor = compute()
            self._save(key, tensor)
        else:
            tensor = torch.from_numpy(saved)
        tensor = send(tensor, device)
        if gpu_cache.has_room(tensor.nbytes, device):
            gpu_cache.keep(key, device, tensor, tensor.nbytes)
        return tensor

    def _save(self, key: str, tensor: Tensor) -> None:
        if tensor.nbytes > self._bytes_until_check:
            self._bytes_until_check = max(tensor.nbytes, SHELF_BYTES[self._shelf] // CHECKS_PER_SHELF)
            self._has_room = shelf_has_room(self._shelf, self._bytes_until_check)
        self._bytes_until_check -= tensor.nbytes
        if self._has_room:
            cache.keep(key, tensor.cpu().numpy(), self._shelf)
