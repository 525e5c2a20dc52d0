"""The driver's files for nodes that share no disk with it, through an actor on the driver's node."""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.errors import InputError, StorageError
from raysearch.store.atomic import PARTIAL, written_whole
from raysearch.store.cache_folder import cache_folder
from raysearch.store.folder import Folder
from raysearch.store.inputs import INPUTS
from raysearch.store.lease import read_lease
from raysearch.store.seals import checksum

BATCH_BYTES = 2**25
BATCH_FILES = 2000
Piece = tuple[str, int, int]
"""A file's name, and the start and length of a part of it."""


class _Server:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._copied: dict[str, tuple[int, int]] = {}

    def on_folder(self, method: str, *arguments: object) -> Any:
        return getattr(self._folder, method)(*arguments)

    def listing(self, root: str) -> dict[str, int]:
        files = (path for path in Path(root).rglob("*") if path.is_file() and path.suffix != PARTIAL)
        return {str(path.relative_to(root)): path.stat().st_size for path in files}

    def read(self, root: str, pieces: list[Piece], host: str, progress: tuple[int, int]) -> list[bytes]:
        self._copied[host] = progress
        contents = []
        for name, start, length in pieces:
            with Path(root, name).open("rb") as file:
                file.seek(start)
                contents.append(file.read(length))
        return contents

    def copied(self) -> dict[str, tuple[int, int]]:
        return dict(self._copied)


@dataclass(frozen=True)
class HeadFiles:
    """A handle that workers get."""

    location: str
    """The run folder's."""
    lease: str | None
    """The driver's token. A node that reads it in the run folder sees the same folder."""
    server: Any

    @classmethod
    def serve(cls, folder: Folder) -> "HeadFiles":
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = ray.remote(_Server)
        options = {"num_cpus": 0, "max_concurrency": 8, "max_restarts": 3, "max_task_retries": 3}
        server = actor.options(scheduling_strategy=here, **options).remote(folder)
        lease = read_lease(folder)
        return cls(folder.location, lease.token if lease else None, server)

    def call(self, method: str, *arguments: object) -> Any:
        try:
            return ray.get(getattr(self.server, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise StorageError(error.cause) from None
        except ray.exceptions.RayError as error:
            raise StorageError(f"The head does not serve {self.location}: {error}") from None

    def folder(self) -> Folder:
        """The run folder itself if this node can write to it, and otherwise the way through the head."""
        with contextlib.suppress(OSError, InputError):
            folder = Folder(self.location)
            lease = read_lease(folder)
            if lease and lease.token == self.lease:
                probe = f"probes/{secrets.token_hex(8)}"
                folder.write(probe, b"")
                folder.delete(probe)
                return folder
        return RelayedFolder(self)

    def copy(self, root: str) -> None:
        """Give this node, at the same path, the files that it lacks of one of the head's folders."""
        try:
            Path(root).mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(f"{root}.lock"):
                sizes = self.call("listing", root)
                missing = {name: size for name, size in sizes.items() if _size(Path(root, name)) != size}
                for name, parts in groupby(self._contents(root, missing), key=lambda part: part[0]):
                    with written_whole(Path(root, name)) as file:
                        file.writelines(content for _, content in parts)
        except OSError as error:
            raise StorageError(f"{socket.gethostname()} cannot copy {root} from the head: {error}") from None

    def _contents(self, root: str, sizes: dict[str, int]) -> Iterator[tuple[str, bytes]]:
        total = sum(sizes.values())
        done = 0
        for pieces in _batches(sizes):
            done += sum(length for *_, length in pieces)
            contents = self.call("read", root, pieces, socket.gethostname(), (done, total))
            yield from zip((name for name, *_ in pieces), contents, strict=True)


def _size(path: Path) -> int | None:
    return os.path.getsize(path) if path.is_file() else None


def _batches(sizes: dict[str, int]) -> Iterator[list[Piece]]:
    """Small files go together, and a large one in parts."""
    batch: list[Piece] = []
    batch_bytes = 0
    for name, size in sizes.items():
        for start in range(0, max(size, 1), BATCH_BYTES):
            length = min(size - start, BATCH_BYTES)
            batch.append((name, start, length))
            batch_bytes += length
            if batch_bytes >= BATCH_BYTES or len(batch) >= BATCH_FILES:
                yield batch
                batch = []
                batch_bytes = 0
    if batch:
        yield batch


class RelayedFolder(Folder):
    """The run folder, on a node that cannot see it."""

    def __init__(self, head: HeadFiles) -> None:
        self._head = head
        self.location = head.location
        self.local = None

    def __reduce__(self) -> Any:
        return RelayedFolder, (self._head,)

    def exists(self, name: str) -> bool:
        return bool(self._head.call("on_folder", "exists", name))

    def read(self, name: str) -> bytes | None:
        """The user's weights lie under their digest, so each node fetches them once."""
        parts = name.split("/")
        if parts[0] != INPUTS or len(parts) <= 2:
            return self._read_from_head(name)
        digest = parts[1]
        cache = Folder(cache_folder() / INPUTS)
        content = cache.read(digest)
        if content and checksum(content).startswith(digest):
            return content
        content = self._read_from_head(name)
        if content and checksum(content).startswith(digest):
            with contextlib.suppress(StorageError):
                cache.write(digest, content)
        return content

    def _read_from_head(self, name: str) -> bytes | None:
        return cast(bytes | None, self._head.call("on_folder", "read", name))

    def checksum(self, name: str) -> str | None:
        return cast(str | None, self._head.call("on_folder", "checksum", name))

    def write(self, name: str, content: bytes) -> None:
        self._head.call("on_folder", "write", name, content)

    def delete(self, name: str) -> None:
        self._head.call("on_folder", "delete", name)

    def names(self) -> set[str]:
        return set(self._head.call("on_folder", "names"))

    def sizes(self, name: str) -> dict[str, int]:
        return dict(self._head.call("on_folder", "sizes", name))
