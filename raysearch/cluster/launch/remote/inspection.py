"""What a machine says of itself. This file is piped to its Python, which may have any raysearch or none."""

import json
import os
import platform
import shutil
import sys
from importlib import metadata
from typing import Any


def inspect(libraries: "list[str]", paths: "list[str]") -> "dict[str, Any]":
    home = os.path.expanduser("~")
    cache = os.path.abspath(os.path.expanduser(os.environ.get("RAYSEARCH_CACHE") or "~/.cache/raysearch"))
    versions = {"python": platform.python_version(), "raysearch": _raysearch_version()}
    return {
        "python": sys.executable,
        "system": platform.system(),
        "versions": {**versions, **{name: _version(name) for name in libraries}},
        "has_rsync": bool(shutil.which("rsync")),
        "home": home,
        "cache": cache,
        "free_bytes": _free_bytes(cache),
        "stamps": {path: stamp(path) for path in paths},
    }


def stamp(path: str) -> "list[int] | None":
    """The same on two machines only if they share the file: no copy keeps the time of its last change."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _raysearch_version() -> "str | None":
    try:
        from raysearch.version import __version__
    except ImportError:
        return None
    return __version__


def _version(name: str) -> "str | None":
    try:
        return metadata.version(name).partition("+")[0]  # A build for CPUs is as good as one for CUDA.
    except metadata.PackageNotFoundError:
        return None


def _free_bytes(path: str) -> int:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return shutil.disk_usage(path).free


if __name__ == "__main__":
    sys.path = [entry for entry in sys.path if entry]  # A launch imports nothing from the current folder.
    print(json.dumps(inspect(*json.loads(sys.argv[1]))))
