"""Digests of canonical values: the ids of trials and evaluations, and seeds for random streams."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """16 hex digits that depend on the values alone: not on key order, and 1 = 1.0."""
    text = json.dumps(_canonical(value), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def stream_seed(*purpose: str | int | float) -> int:
    """The seed of one random stream, such as `("shuffle", seed, epoch)`. Streams are independent."""
    return int(digest(purpose), 16) >> 1


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(f"{value:.12g}")
    return value
