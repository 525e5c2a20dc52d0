"""Keeping the exporter's and the quantiser's messages from a user who cannot act on them."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """No warning, log line or other text reaches standard error meanwhile."""
    disabled_before = logging.root.manager.disable
    handler = logging.NullHandler()  # Without any, a call of `logging.warning` would install one for good.
    logging.root.addHandler(handler)
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled_before)
        logging.root.removeHandler(handler)
