"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from raysearch.store.cache_folder import give_up_room, is_disk_full

PARTIAL = ".partial"
HEADROOM_BYTES = 2**24
"""What the cache gives up beyond a file's own size, so that the next files fit too."""


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{secrets.token_hex(8)}{PARTIAL}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def with_room(write: Callable[[], object], path: Path, size: int) -> None:
    """Call `write`, which puts about `size` bytes at `path`. On a full disk, the cache makes room for it."""
    while True:
        try:
            write()
            return
        except OSError as error:
            if not (is_disk_full(error) and give_up_room(path, size + HEADROOM_BYTES)):
                raise


def write_together(files: Mapping[Path, bytes]) -> None:
    """Write all of these or, after any error or Ctrl-C, leave what was there."""
    token = secrets.token_hex(8)
    drafts = {path: path.with_name(f"{token}-new-{number}{PARTIAL}") for number, path in enumerate(files)}
    backups = {path: path.with_name(f"{token}-old-{number}{PARTIAL}") for number, path in enumerate(files)}
    new = [path for path in files if not os.path.lexists(path)]
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with_room(partial(drafts[path].write_bytes, content), path, len(content))
        for path in files.keys() - new:
            path.replace(backups[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except BaseException:
        for path in files:
            if os.path.lexists(backups[path]):
                backups[path].replace(path)
        for leftover in filter(os.path.lexists, (*new, *drafts.values())):
            leftover.unlink()
        raise
    for backup in backups.values():
        backup.unlink(missing_ok=True)
