"""A launch's temporary folder, which has the same path on every node.

It holds Ray's files and a link to the node's own cache. So a path into the cache means the same everywhere,
wherever each node keeps its home.
"""

import contextlib
import os
from pathlib import Path

from raysearch.errors import StorageError
from raysearch.store.cache_folder import cache_folder


def scratch_folder(launch_id: str) -> Path:
    """Short, since Ray's sockets lie below it and a socket's path may have only about 100 characters."""
    return Path("/tmp", f"raysearch-{launch_id}")


def cache_link(launch_id: str) -> Path:
    return scratch_folder(launch_id) / "cache"


def temporary_folder(launch_id: str) -> Path:
    """TMPDIR for the job's processes, so that nothing of theirs outlasts it."""
    return scratch_folder(launch_id) / "tmp"


def make_scratch(launch_id: str) -> Path:
    folder = scratch_folder(launch_id)
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise StorageError(f"{folder} belongs to another user")
    temporary_folder(launch_id).mkdir(exist_ok=True)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        cache_link(launch_id).symlink_to(cache_folder().absolute())
    return folder
