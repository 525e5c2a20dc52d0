"""Find the augmentation that makes an image classifier most robust without costing accuracy."""

from typing import TYPE_CHECKING, Any

from raysearch.errors import InputError
from raysearch.version import __version__ as __version__

if TYPE_CHECKING:
    from raysearch.api import Results, audit, load, run, select

__all__ = ["InputError", "Results", "audit", "load", "run", "select"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and Ray's workers do not pay for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'raysearch' has no attribute {name!r}")
    from raysearch import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
