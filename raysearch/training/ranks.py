"""The processes that train one trial together. Each has a rank; rank 0 also validates, saves and reports."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor, distributed
from torch.distributed import FileStore, Store, TCPStore  # type: ignore[attr-defined]

T = TypeVar("T")
PATIENCE = timedelta(minutes=30)
"""How long a rank waits for the others: to start, or while rank 0 validates and saves."""
Address = str | tuple[str, int]
"""A file's path, or a host and port."""


@dataclass(frozen=True)
class Ranks:
    """This process's place among the others."""

    rank: int = 0
    group: "distributed.ProcessGroup | None" = None
    """None if there are no others."""

    def mean(self, value: Tensor) -> Tensor:
        if self.group is None:
            return value
        distributed.all_reduce(value, group=self.group)
        return value / self.group.size()

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in order."""
        if self.group is None:
            return [value]
        values = [value] * self.group.size()
        distributed.all_gather_object(values, value, self.group)
        return values


ALONE = Ranks()


@contextlib.contextmanager
def joined(store: Any, rank: int, size: int, device: torch.device, host: str) -> Iterator[Ranks]:
    """Meet the other ranks through `store`. `host` is this machine's address, as they reach it."""
    unset = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if name not in os.environ]
    # Left alone, gloo would look the machine's name up, which gives loopback on many clusters.
    os.environ.update({name: interface for name in unset for interface in _interfaces(host)})
    try:
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)
        yield Ranks(rank, distributed.group.WORLD)
    finally:
        group = distributed.group.WORLD
        if group:
            if device.type == "cuda":  # Otherwise NCCL waits for ranks that have begun another step.
                group.abort()
            distributed.destroy_process_group()
        for name in unset:
            os.environ.pop(name, None)


def is_link_error(error: Exception) -> bool:
    """Whether this only says that another rank has gone. gloo raises a plain RuntimeError."""
    return isinstance(error, distributed.DistError) or (type(error) is RuntimeError and "gloo" in str(error))


def _interfaces(host: str) -> list[str]:
    """The network interfaces that have this address."""
    families = (socket.AF_INET, socket.AF_INET6)
    names = []
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.family in families and address.address == host for address in addresses):
            names.append(name)
    return names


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
