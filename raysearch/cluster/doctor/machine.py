"""What can be read off a machine at once. Importing this does not load torch."""

import contextlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from raysearch.version import __version__

LIBRARIES = ("torch", "torchvision", "timm", "pyautoattack", "ray")
NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")
SHARED_MEMORY = Path("/dev/shm")
ENOUGH_SHARED_MEMORY = 2**30


@dataclass(frozen=True)
class Machine:
    """A machine's system, versions and free space."""

    host: str
    system: str
    cpus: int
    versions: dict[str, str]
    """Of Python, raysearch and those of its libraries that are installed."""
    driver: str | None
    """NVIDIA's, if it is loaded."""
    free_bytes: int
    """In the temporary folder, where Ray keeps its logs and what does not fit in memory."""
    shared_memory_bytes: int | None


def this_machine() -> Machine:
    libraries = {}
    for name in LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    driver = None
    if NVIDIA_DRIVER.exists():
        driver = re.search(r"\d+\.\d+(\.\d+)?", NVIDIA_DRIVER.read_text())
    return Machine(
        host=platform.node(),
        system=f"{platform.system()} {platform.machine()}",
        cpus=os.cpu_count() or 1,
        versions={"python": platform.python_version(), "raysearch": __version__} | libraries,
        driver=driver[0] if driver else None,
        free_bytes=shutil.disk_usage(tempfile.gettempdir()).free,
        shared_memory_bytes=shutil.disk_usage(SHARED_MEMORY).total if SHARED_MEMORY.is_dir() else None,
    )


def other_versions(machine: Machine, here: Machine) -> Iterator[str]:
    """A build for CPUs and one for CUDA count as the same version, since a head needs no GPU."""
    for name, ours in here.versions.items():
        theirs = machine.versions.get(name, "missing")
        if name != "python" and theirs.partition("+")[0] != ours.partition("+")[0]:
            yield f"{name} is {theirs} there and {ours} here. Install the same version on every node."


def little_shared_memory(machine: Machine) -> Iterator[str]:
    size = machine.shared_memory_bytes
    if size is not None and size < ENOUGH_SHARED_MEMORY:
        yield (
            f"/dev/shm holds only {size / 2**20:,.0f} MiB. Ray keeps the images there, and GPUs talk "
            "through it. Start the container with --shm-size=8g, or mount an emptyDir of medium Memory."
        )
