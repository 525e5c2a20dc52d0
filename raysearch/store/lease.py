"""A heartbeat that keeps a second driver out of a run, and tells `status` what is running."""

import _thread
import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator

import psutil
from pydantic import BaseModel, Field, ValidationError

from raysearch.errors import InputError
from raysearch.store.folder import Folder

LEASE = "lease.json"
EXPIRY_SECONDS = 90
HEARTBEAT_SECONDS = 5
SETTLE_SECONDS = 0.3
"""Object stores have no locks: of two drivers that start together, the later write wins after this pause."""


Running = dict[str, tuple[int, float] | tuple[int, float, float]]
"""For each trial in flight, the epochs it has done, the seconds that one takes, and when it last reported."""


class Lease(BaseModel):
    """Which process holds a run, when it was last heard from, and what it is training."""

    token: str
    host: str
    machine: str
    pid: int
    renewed: float
    running: Running = Field(default_factory=dict)

    @property
    def seconds_left(self) -> float:
        return self.renewed + EXPIRY_SECONDS - time.time()

    @property
    def is_live(self) -> bool:
        if self.machine != _machine():
            return self.seconds_left > 0
        try:
            driver = psutil.Process(self.pid)
            # A process that started after the last heartbeat only inherited the number.
            return bool(driver.status() != psutil.STATUS_ZOMBIE and driver.create_time() < self.renewed + 1)
        except psutil.NoSuchProcess:
            return False


def _machine() -> str:
    """Containers can share a host name and still not see each other's processes."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{socket.gethostname()} {namespace} {psutil.boot_time():.0f}"


def read_lease(folder: Folder) -> Lease | None:
    """An object store gives the size and then the bytes, so a heartbeat between the two can cut one read."""
    for _ in range(3):
        content = folder.read(LEASE)
        if content is None:
            break
        with contextlib.suppress(ValidationError):
            return Lease.model_validate_json(content)
    return None


def live_lease(folder: Folder) -> Lease | None:
    lease = read_lease(folder)
    return lease if lease and lease.is_live else None


def outwait_lease(folder: Folder) -> None:
    """Wait for the lease of a driver that is known to have ended, on a machine where it cannot be seen."""
    deadline = time.monotonic() + EXPIRY_SECONDS
    while live_lease(folder) and time.monotonic() < deadline:
        time.sleep(1)


@contextlib.contextmanager
def hold_lease(folder: Folder, running: Callable[[], Running] = dict) -> Iterator[None]:
    """Keep other drivers out of the folder. Raises `InputError` if one is in it already."""
    token = secrets.token_hex(8)
    done = threading.Event()

    def other_driver() -> Lease | None:
        lease = live_lease(folder)
        return lease if lease and lease.token != token else None

    def refuse_if_taken() -> None:
        if other := other_driver():
            raise InputError(
                f"{folder} is in use by process {other.pid} on {other.host}. If that machine is gone, its "
                f"lease expires in {max(other.seconds_left, 0):.0f} s ({EXPIRY_SECONDS} s after a heartbeat)."
            )

    def renew() -> None:
        lease = Lease(
            token=token,
            host=socket.gethostname(),
            machine=_machine(),
            pid=os.getpid(),
            renewed=time.time(),
            running=running(),
        )
        folder.write(LEASE, lease.model_dump_json().encode())

    def renew_until_done() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                if other_driver():  # This driver was silent past the expiry, and another took over.
                    return _thread.interrupt_main()
                renew()

    refuse_if_taken()
    try:
        renew()
    except OSError as error:
        raise InputError(str(error)) from None
    time.sleep(SETTLE_SECONDS)
    refuse_if_taken()
    heartbeat = threading.Thread(target=renew_until_done, daemon=True)
    heartbeat.start()
    try:
        yield
    finally:
        done.set()
        heartbeat.join()
        with contextlib.suppress(OSError):
            if not other_driver():
                folder.delete(LEASE)
