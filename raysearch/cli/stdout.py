"""Keeps what the user's code prints out of a command's JSON or CSV."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO


@contextlib.contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Standard output for the caller alone. What the user's code prints, from C too, goes to stderr."""
    stdout = sys.stdout
    encoding = stdout.encoding
    with contextlib.redirect_stdout(sys.stderr):
        if stdout is not sys.__stdout__:
            yield stdout
            return
        with open(os.dup(1), "w", encoding=encoding, errors="replace") as reserved:
            os.dup2(2, 1)
            try:
                yield reserved
            finally:
                os.dup2(reserved.fileno(), 1)


def reserved_for_json(as_json: bool) -> contextlib.AbstractContextManager[object]:
    if as_json:
        return reserved_stdout()
    return contextlib.nullcontext()
