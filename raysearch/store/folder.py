"""A folder on a local disk or an object store, whose files are written whole or not at all."""

import contextlib
import hashlib
import os
import posixpath
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from pyarrow import fs

from raysearch.errors import InputError, StorageError
from raysearch.passwords import without_passwords
from raysearch.store.atomic import with_room, written_whole
from raysearch.store.cache_folder import give_up_room, nearest_existing

STREAM_BYTES = 2**28
"""The room that is made for a file of unknown size."""


class Folder:
    """A local path or a URI, with files that are named from its top."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        if "://" not in location:
            self._fs = fs.LocalFileSystem()
            self._root = os.path.abspath(os.path.expanduser(location))
        else:
            try:
                path, options = split_options(location)
                location = path.rstrip("/") + options
                self._fs, self._root = fs.FileSystem.from_uri(location)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"Cannot open {location}: {error}") from None
        self.local = Path(self._root) if self._fs.type_name == "local" else None
        self.location = str(self.local or location)

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        """Each node connects with its own credentials."""
        return Folder, (self.location,)

    def __str__(self) -> str:
        if self.local and self.local.is_relative_to(Path.cwd()):
            return os.path.relpath(self.location)
        return without_passwords(self.location)

    def location_of(self, name: str) -> str:
        """The path or URI of something in it."""
        path, options = split_options(self.location)
        return f"{path}/{name}{options}"

    def exists(self, name: str) -> bool:
        return bool(self._fs.get_file_info(self._path(name)).type == fs.FileType.File)

    def read(self, name: str) -> bytes | None:
        try:
            with self._fs.open_input_stream(self._path(name), compression=None) as file:
                return bytes(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            # pyarrow reports a small object that is deleted once it is open as an internal failure.
            if self.local or self.exists(name):
                raise
            return None

    def checksum(self, name: str) -> str | None:
        """A file's SHA-256, whatever its size. None if it is missing."""
        if not self.exists(name):
            return None
        with self._fs.open_input_stream(self._path(name), compression=None) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def write(self, name: str, content: bytes) -> None:
        def write() -> None:
            with self._open(name) as file:
                file.write(content)

        with self._naming_failure(name):
            if self.local:
                with_room(write, self.local, len(content))
            else:
                write()

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """For a file that is written piece by piece, and so cannot be tried again."""
        self.make_room(STREAM_BYTES)
        with self._naming_failure(name), self._open(name) as file:
            yield file

    def _open(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """An object store shows an upload only once it is complete; a disk needs a rename."""
        if self.local:
            return written_whole(self.local / name)
        stream: BinaryIO = self._fs.open_output_stream(self._path(name), compression=None)
        return stream

    @contextlib.contextmanager
    def _naming_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise StorageError(f"Cannot write {self.location_of(name)}: {cause}") from error

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.delete_file(self._path(name))

    def names(self) -> set[str]:
        """The files and folders at its top."""
        try:
            found = self._fs.get_file_info(fs.FileSelector(self._root, allow_not_found=True))
        except OSError as error:
            raise InputError(f"Cannot use {self} as a run folder: {error}") from None
        return {entry.base_name for entry in found}

    def sizes(self, name: str) -> dict[str, int]:
        """The size of every file under a subfolder, by its path in this folder."""
        selector = fs.FileSelector(self._path(name), allow_not_found=True, recursive=True)
        found = self._fs.get_file_info(selector)
        return {posixpath.relpath(file.path, self._root): file.size for file in found if file.is_file}

    def free_bytes(self) -> int | None:
        """None on an object store."""
        if self.local is None:
            return None
        return shutil.disk_usage(nearest_existing(self.local)).free

    def make_room(self, size: int) -> int | None:
        """Have the cache give up what `size` bytes need. Returns the bytes that are then free."""
        free = self.free_bytes()
        if self.local and free is not None and free < size:
            give_up_room(self.local, size - free)
            return self.free_bytes()
        return free

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name)


def split_options(location: str) -> tuple[str, str]:
    """A URI keeps its options at its end, from the `?` on. In a path, that is an ordinary character."""
    if "://" not in location:
        return location, ""
    path, mark, options = location.partition("?")
    return path, mark + options
