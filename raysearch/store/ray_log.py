"""Ray's log, which ends up in the run folder without any password."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from raysearch.passwords import without_passwords
from raysearch.store.folder import Folder

LOG = "ray.log"


def log_file(folder: Folder) -> contextlib.AbstractContextManager[TextIO]:
    if folder.local:
        return _appended_log(folder, folder.local / LOG)
    return _uploaded_log(folder)


@contextlib.contextmanager
def _appended_log(folder: Folder, path: Path) -> Iterator[TextIO]:
    file = path.open("a", buffering=1, encoding="utf-8")
    try:
        yield file
    finally:
        with contextlib.suppress(OSError):  # On a full disk, this would hide the error that matters.
            file.close()
            text = path.read_text("utf-8", errors="replace")
            safe_text = without_passwords(text)
            if safe_text != text:
                folder.write(LOG, safe_text.encode())


@contextlib.contextmanager
def _uploaded_log(folder: Folder) -> Iterator[TextIO]:
    """An object store cannot append, so the log is written once, at the end."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        try:
            yield file
        finally:
            file.seek(0)
            with contextlib.suppress(OSError):
                folder.write(LOG, without_passwords(file.read()).encode())
