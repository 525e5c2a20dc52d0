"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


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


def write_together(files: Mapping[Path, bytes]) -> None:
    """Write all of these or, after any error or Ctrl-C, leave what was there."""
    token = secrets.token_hex(8)
    drafts = {path: path.with_name(f"{token}-new-{number}{PARTIAL}") for number, path in enumerate(files)}
    backups = {path: path.with_name(f"{token}-old-{number}{PARTIAL}") for number, path in enumerate(files)}
    new = [path for path in files if not os.path.lexists(path)]
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_bytes(content)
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
