"""Where a machine keeps what it can fetch or compute again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("RAYSEARCH_CACHE") or "~/.cache/raysearch").expanduser()
