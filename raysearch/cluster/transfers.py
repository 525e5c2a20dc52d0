"""Saying how far a copy has come."""

import time
from collections.abc import Callable

NOTE_SECONDS = 10


def size(count: float) -> str:
    unit, factor = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / factor:,.1f} {unit}"


def percent_notes(note: Callable[[str], None], what: str) -> Callable[[int], None]:
    """A function that takes a percentage, and passes one on now and then."""
    last = time.monotonic()

    def on_percent(percent: int) -> None:
        nonlocal last
        if time.monotonic() - last >= NOTE_SECONDS:
            last = time.monotonic()
            note(f"{what}: {percent}%.")

    return on_percent
