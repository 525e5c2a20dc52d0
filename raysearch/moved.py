"""Released names that have moved. They keep working, and say what to use instead."""

import pkgutil
import warnings
from collections.abc import Callable
from typing import Any


def moved_names(module: str, **names: tuple[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. Each name has the `module:name` that serves it, and its successor."""

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        location, successor = names[name]
        warnings.warn(f"{module}.{name} is deprecated; use {successor}", DeprecationWarning, stacklevel=2)
        return pkgutil.resolve_name(location)

    return find


def moved_module(module: str, to: str, *names: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module whose names are now in `to`."""
    return moved_names(module, **{name: (f"{to}:{name}", f"{to}.{name}") for name in names})
