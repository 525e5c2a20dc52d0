"""Fetching a published file, from its own address or from a mirror."""

import logging
import os
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from raysearch.errors import InputError

MIRROR = "RAYSEARCH_MIRROR"
TIMEOUT_SECONDS = 8
"""How long a server may stay silent."""


def address_of(url: str) -> str:
    mirror = os.environ.get(MIRROR)
    return f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}" if mirror else url


def byte_progress() -> Progress:
    columns = (*Progress.get_default_columns(), DownloadColumn())
    return Progress(*columns, console=Console(stderr=True))


def fetch(url: str, md5: str, folder: Path, *, remedy: str, timeout: float = TIMEOUT_SECONDS) -> Path:
    """Download into `folder`, whole and checked or not at all. `remedy` ends the message if that fails."""
    import pooch

    # Its handler keeps the stream that was standard error at import, which may be closed by now.
    pooch.get_logger().setLevel(logging.WARNING)
    address, name = address_of(url), url.rpartition("/")[2]
    try:
        print(f"Downloading {name}", file=sys.stderr)
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**20, timeout=timeout)
        return Path(pooch.retrieve(address, f"md5:{md5}", name, folder, downloader=downloader))
    except OSError as error:  # Among them a malformed address, which is a ValueError too.
        cause: BaseException = error
        while cause.__context__:  # requests wraps the cause in three layers of its own
            cause = cause.__context__
        raise InputError(f"The download of {address} failed: {str(cause).rstrip('.')}. {remedy}") from error
    except ValueError as error:
        raise InputError(
            f"{address} has a bad checksum: its MD5 should be {md5}. It was discarded. {remedy}"
        ) from error
