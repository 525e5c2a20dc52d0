"""Saying how far a copy has come."""

import time
from collections.abc import Callable

NOTE_SECONDS = 10


def size(count: float) -> str:
    """Of that many bytes, for people."""
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    if count >= 1e6:
        return f"{count / 1e6:,.1f} MB"
    return f"{count / 1e3:,.1f} kB"


def percent_notes(note: Callable[[str], None], what: str) -> Callable[[int], None]:
    """A function that takes a percentage, and passes one on now and then."""
    last = time.monotonic()

    def on_percent(percent: int) -> None:
        nonlocal last
        if time.monotonic() - last >= NOTE_SECONDS:
            last = time.monotonic()
            note(f"{what}: {percent}%.")

    return on_percent
