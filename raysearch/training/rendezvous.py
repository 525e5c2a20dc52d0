"""The store of keys through which a trial's ranks find each other."""

import contextlib
import socket
import tempfile
from collections.abc import Iterator

from torch.distributed import FileStore, Store, TCPStore  # type: ignore[attr-defined]

from raysearch.training.ranks import PATIENCE

Address = str | tuple[str, int]
"""A file's path, or a host and port."""


@contextlib.contextmanager
def new_store(host: str) -> Iterator[tuple[Store, Address]]:
    """`host` is this machine's address, as the other ranks reach it."""
    if host in ("127.0.0.1", "::1", "localhost"):  # A TCPStore would ask DNS for the name of this address.
        with tempfile.TemporaryDirectory(prefix="raysearch-ranks-") as folder:
            path = f"{folder}/store"
            yield open_store(path), path
    else:
        listener = socket.create_server((host, 0))  # torch's own would listen on every interface.
        address = (host, listener.getsockname()[1])
        descriptor = listener.detach()
        yield TCPStore(*address, is_master=True, wait_for_workers=False, master_listen_fd=descriptor), address


def open_store(address: Address) -> Store:
    if isinstance(address, tuple):
        return TCPStore(*address, timeout=PATIENCE)
    store = FileStore(address)
    store.set_timeout(PATIENCE)
    return store
