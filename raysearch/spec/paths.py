"""Paths that no file system takes, and on which every look at the disk would raise."""

import functools
import operator
import os
from typing import Any

from raysearch.spec.problems import KeyPath, SpecError

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3500
"""Leaves room below Linux's 4,096 for the files in a folder."""


def check_path(values: Any, key: KeyPath) -> None:
    """Refuse the path that a spec's `values` hold at `key`."""
    path = functools.reduce(operator.getitem, key, values)
    if "://" in path:
        return
    encoded = path.encode(errors="replace")
    if b"\0" in encoded:
        raise SpecError(key, "a path cannot hold the null character")
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(os.sep.encode()))) > MAX_NAME_BYTES:
        limits = f"{MAX_NAME_BYTES} bytes a name and {MAX_PATH_BYTES:,} in all"
        raise SpecError(key, f"is too long for a path, which may have {limits}", path)
