"""Starting processes on a Linux machine that others use too, and ending exactly those."""

import contextlib
import ctypes
import fcntl
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
"""From <linux/prctl.h>."""
OPEN_FILES = 65536
"""What Ray's own cluster files set."""
RAY = [sys.executable, "-P", "-m", "ray.scripts.scripts"]


def remote_command(*arguments: object, python: str = sys.executable) -> list[str]:
    """With `-P`, no file in the current folder takes a library's place."""
    return [python, "-P", "-m", "raysearch.cluster.launch.remote", *map(str, arguments)]


@contextlib.contextmanager
def owning_descendants() -> Iterator[None]:
    """At the end, kill all that this process started. Orphans are handed to it, so none escapes."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        for _ in range(5):  # A process may start another just before it is killed.
            descendants = psutil.Process().children(recursive=True)
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(descendants, timeout=2)


def kill_processes_with(variable: str, value: str) -> None:
    """Those that were started with this variable, which marks them as one job's."""
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(variable) == value:
                process.kill()
                marked.append(process)
    psutil.wait_procs(marked, timeout=5)


def raise_open_files_limit() -> None:
    """For this process and its children. Ray has several sockets for each worker, and 1,024 is usual."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def start_child(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """A process that gets SIGTERM if this one is killed."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(command, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM), **options)


def start_detached(command: list[str], log: Path, given: bytes = b"") -> "subprocess.Popen[bytes]":
    """A process that outlives this one and its ssh connection."""
    with log.open("ab") as file:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=file, stderr=file, start_new_session=True
        )
    assert process.stdin
    with process.stdin:
        process.stdin.write(given)
    return process


def termination() -> threading.Event:
    """An event that SIGTERM sets."""
    event = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: event.set())
    return event


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """The lock ends with this process, however that ends."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def await_unlocked(path: Path, seconds: float) -> bool:
    """False if it is still locked after that long."""
    deadline = time.monotonic() + seconds
    while is_locked(path) and time.monotonic() < deadline:
        time.sleep(0.2)
    return not is_locked(path)
