"""Read a small text file that a user brings, such as a list of images or one image's boxes."""

import os
from pathlib import Path

from raysearch.errors import InputError

MAX_BYTES = 64 * 2**20


def check_size(path: str, limit: int = MAX_BYTES) -> None:
    if os.path.getsize(path) > limit:
        raise InputError(f"{path} is over the limit of {limit // 2**20:,} MB for such a file.")


def read_bytes(path: str) -> bytes:
    check_size(path)
    return Path(path).read_bytes()


def read_text(path: str) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return text


def read_lines(path: str) -> list[str]:
    """Those that are not blank."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))
