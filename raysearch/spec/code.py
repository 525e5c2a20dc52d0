"""The user's own `module:function`s: finding them, telling when they changed, and taking them along."""

import ast
import importlib
import importlib.abc
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from raysearch.errors import InputError
from raysearch.spec.identity import digest

Sources = dict[str, str]
"""Source text by path, relative to the folder of the user's modules."""


@contextmanager
def no_exit() -> Iterator[None]:
    """Around the user's code, where `sys.exit()` would end the command as if all were done."""
    try:
        yield
    except SystemExit as stop:
        frames = [frame for frame, _ in traceback.walk_tb(stop.__traceback__)]
        libraries = {"raysearch", *sys.stdlib_module_names}
        users_frames = [frame for frame in frames if _package_of(frame) not in libraries]
        code = (users_frames or frames)[-1].f_code
        raise InputError(
            f"{code.co_name} in {code.co_filename} ends the program with sys.exit({stop.code!r}). "
            'Move what a script does, such as parsing its arguments, under `if __name__ == "__main__":`.'
        ) from None


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def resolve(reference: str) -> Callable[..., Any]:
    """Import a `module:function`. Raises `InputError` with the cause if that fails."""
    module, _, name = reference.partition(":")
    try:
        with no_exit():
            function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except InputError as error:
        raise InputError(f"Cannot load `{reference}`: {error}") from error
    except Exception as error:
        raise InputError(f"Cannot load `{reference}`: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise InputError(f"`{reference}` is not a function.")
    return function


def collect(references: Iterable[str], folder: str | None) -> Sources:
    """The modules in `folder` that these functions live in or import. Nothing is run."""
    sources: Sources = {}
    waiting = [reference.partition(":")[0] for reference in references]
    while waiting and folder:
        for path in _files(waiting.pop(), Path(folder)):
            name = path.relative_to(folder).as_posix()
            if name not in sources:
                try:
                    sources[name] = importlib.util.decode_source(path.read_bytes())
                    waiting += _imports(ast.parse(sources[name], path), name)
                except OSError as error:
                    raise InputError(f"Cannot read {path}: {error.strerror}.") from None
                except (SyntaxError, ValueError) as error:
                    raise InputError(f"{path} is not valid Python: {error}") from None
    return sources


def code_digest(reference: str, folder: str | None) -> str:
    """Changes when the function's module is edited, or one that it imports from the same folder."""
    if sources := collect([reference], folder):
        return digest(sources)
    resolve(reference)
    installed = sys.modules[reference.partition(":")[0]]
    try:
        return digest(inspect.getsource(installed))
    except (OSError, TypeError):
        raise InputError(f"`{reference}` has no source file; put it in a module beside the spec.") from None


def install(sources: Sources, folder: str) -> None:
    """Import these modules from memory, so that a worker that is killed leaves no copy of them.

    `folder` is where they lie on the driver, and is what their `__file__` says.
    """
    _forget(sources)
    sys.meta_path.insert(0, _MemoryImporter(sources, folder))


def activate(sources: Sources, folder: str) -> None:
    """Import these modules from `folder` from now on, even if an earlier version was loaded."""
    _forget(sources)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    importlib.invalidate_caches()


def _forget(sources: Sources) -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _MemoryImporter)]
    for name in sources:
        sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)


class _MemoryImporter(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    def __init__(self, sources: Sources, folder: str) -> None:
        self._sources = sources
        self._folder = folder

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        is_package = any(name.startswith(f"{stem}/") for name in self._sources)
        if not is_package and f"{stem}.py" not in self._sources:
            return None
        file = Path(self._folder, f"{stem}/__init__.py" if is_package else f"{stem}.py")
        inside = [str(file.parent)] if is_package else None
        return importlib.util.spec_from_file_location(
            fullname, file, loader=self, submodule_search_locations=inside
        )

    def get_source(self, fullname: str) -> str:
        stem = fullname.replace(".", "/")
        return self._sources.get(f"{stem}/__init__.py", self._sources.get(f"{stem}.py", ""))

    def exec_module(self, module: ModuleType) -> None:
        exec(self.source_to_code(self.get_source(module.__name__), str(module.__file__)), vars(module))


def _files(module: str, folder: Path) -> Iterator[Path]:
    """The user's files under `folder` that importing `module` runs."""
    if module.partition(".")[0] == "raysearch":  # It lies beside a spec that is kept in its clone.
        return
    for part in module.split("."):
        folder = folder / part
        yield from filter(os.path.isfile, (folder / "__init__.py", folder.with_name(f"{part}.py")))


def _imports(tree: ast.AST, file: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.split("/")[: -node.level] if node.level else []
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)
