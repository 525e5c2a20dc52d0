"""What can be read off a machine at once. Importing this does not load torch."""

import os
import platform
import re
import shutil
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from raysearch.version import __version__

LIBRARIES = ("torch", "torchvision", "timm", "pyautoattack", "ray")
NVIDIA_DRIVER, SHARED_MEMORY = Path("/proc/driver/nvidia/version"), Path("/dev/shm")


@dataclass(frozen=True)
class Machine:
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
    libraries = {
        name: found.version for name in LIBRARIES for found in list(metadata.distributions(name=name))[:1]
    }
    driver = re.search(r"\d+\.\d+(\.\d+)?", NVIDIA_DRIVER.read_text()) if NVIDIA_DRIVER.exists() else None
    return Machine(
        host=platform.node(),
        system=f"{platform.system()} {platform.machine()}",
        cpus=os.cpu_count() or 1,
        versions={"python": platform.python_version(), "raysearch": __version__} | libraries,
        driver=driver[0] if driver else None,
        free_bytes=shutil.disk_usage(tempfile.gettempdir()).free,
        shared_memory_bytes=shutil.disk_usage(SHARED_MEMORY).total if SHARED_MEMORY.is_dir() else None,
    )
