"""Reading one of the user's files, by its path or URI."""

import posixpath

from raysearch.errors import InputError
from raysearch.store.folder import Folder, split_options

_READ_THROUGH: list[Folder] = []


def read_through(folder: Folder) -> None:
    """From now on, `read_file` asks this folder for what lies in it. A node may have no other way there."""
    _READ_THROUGH[:] = [folder]


def read_file(location: str) -> bytes:
    content = read_if_there(location)
    if content is None:
        raise InputError(f"{location} does not exist. A path in a spec starts from the spec's own folder.")
    return content


def read_if_there(location: str) -> bytes | None:
    path, options = split_options(location)
    try:
        for folder in _READ_THROUGH:
            folder_path, _ = split_options(folder.location)
            if path.startswith(f"{folder_path}/"):
                return folder.read(path.removeprefix(f"{folder_path}/"))
        parent, name = posixpath.split(path)
        return Folder(parent + options).read(name)
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error}") from None
