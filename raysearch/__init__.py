"""Find the augmentation that makes an image classifier most robust without costing accuracy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raysearch.errors import InputError, RequirementNotMet
from raysearch.version import __version__ as __version__

if TYPE_CHECKING:
    from raysearch.api import Results, audit, load, run, select
    from raysearch.api.comparison import compare

__all__ = ["InputError", "RequirementNotMet", "Results", "audit", "compare", "load", "run", "select"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and Ray's workers do not pay for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'raysearch' has no attribute {name!r}")
    return getattr(import_module("raysearch.api.comparison" if name == "compare" else "raysearch.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
