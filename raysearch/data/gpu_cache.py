"""What a process leaves on its GPU from one trial to the next, within a share of the GPU's memory."""

from typing import Any

import torch

SHARE = 0.1
"""Of the GPU's memory, for each process."""
LEFT_FREE = 0.5
"""Nothing is added that would leave less of it free, since other trials may share the GPU."""

_HELD: dict[tuple[str, int], tuple[Any, int]] = {}
"""From a key and a GPU's index to a value and its bytes."""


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
    return held + size <= SHARE * total and free - size >= LEFT_FREE * total


def keep(key: str, device: torch.device, value: Any, size: int) -> None:
    _HELD[key, _index(device)] = value, size


def release() -> None:
    _HELD.clear()


def _index(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index
