"""What a process leaves on its GPU from one trial to the next, within a share of the GPU's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

SHARE = 0.1
"""Of the memory in a process's part of the GPU."""
LEFT_FREE = 0.5
"""Nothing is added that would leave less of it free, since other trials may share the GPU."""

_HELD: dict[tuple[str, int], tuple[Any, int]] = {}
"""From a key and a GPU's index to a value and its bytes."""


_gpu_fraction = 1.0


def limit_to(fraction: float) -> None:
    """For a process that was given only this fraction of its GPU."""
    global _gpu_fraction
    _gpu_fraction = min(fraction, 1.0)


@contextmanager
def switched_off() -> Iterator[None]:
    """For work that needs all of the GPU's memory. Nothing is added meanwhile."""
    fraction = _gpu_fraction
    limit_to(0)
    try:
        yield
    finally:
        limit_to(fraction)


def recall(key: str, device: torch.device) -> Any:
    """None if nothing is held under this key."""
    if device.type != "cuda":
        return None
    value, _ = _HELD.get((key, _index(device)), (None, 0))
    return value


def has_room(size: int, device: torch.device) -> bool:
    """Never on a CPU, where the system already keeps the cache's files in memory for all processes."""
    if device.type != "cuda":
        return False
    free, total = torch.cuda.mem_get_info(_index(device))
    held = sum(held_size for _, held_size in _HELD.values())
    return held + size <= SHARE * _gpu_fraction * total and free - size >= LEFT_FREE * total


def keep(key: str, device: torch.device, value: Any, size: int) -> None:
    _HELD[key, _index(device)] = value, size


def release() -> bool:
    """Returns whether anything was held."""
    was_held = bool(_HELD)
    _HELD.clear()
    return was_held


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index
