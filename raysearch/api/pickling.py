"""A network or a function as a pickle that needs none of the user's modules, and as a fingerprint."""

import contextlib
import functools
import hashlib
import importlib.util
import io
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
from torch import Tensor

from raysearch.api.used_values import UsedValues
from raysearch.models.reference import tensors_digest
from raysearch.spec import code

LIBRARIES = ("raysearch", "torch", "torchvision", "timm", "transformers", "numpy", "PIL")
"""Every worker has these, even if they are imported from a checkout here."""
CACHED_FUNCTION = type(functools.cache(len))


def pickled(thing: Any, names: Iterable[str]) -> tuple[str, bytes]:
    """Its fingerprint and its pickle. `names` are strings that it may be given, and look up in a module.

    The fingerprint is of its code, of the values that this uses, and of its weights. Running its cell again
    changes none of them.
    """
    modules = _user_modules()
    try:
        return _pickled_with(thing, names, modules, [])
    except Exception:
        # A module elsewhere may be a library's checkout, with locks or compiled classes. Workers import it.
        beside = [module for module in modules if _top_folder(module) == Path.cwd()]
        if len(beside) == len(modules):
            raise
        return _pickled_with(thing, names, beside, [module for module in modules if module not in beside])


def _pickled_with(
    thing: Any, names: Iterable[str], saved: list[types.ModuleType], imported: list[types.ModuleType]
) -> tuple[str, bytes]:
    with _by_value(saved):
        used = UsedValues(_is_saved)
        used.names.update(names)
        known = -1
        while known < used.size:  # A value that is found to be used may hold more functions.
            known = used.size
            survey = _SurveyingPickler(io.BytesIO(), used)
            survey.dump(thing)
        stable = io.BytesIO()
        _StablePickler(stable, used).dump(thing)
        content = io.BytesIO()
        _SparingPickler(content, used).dump(thing)
        # Code that is imported is not in the pickle, so its source counts in the fingerprint.
        edited = {module.__name__ for module in imported} & survey.modules
        edited |= {name for name in used.imports if _is_user_file(_file_of(name), name)}
        function = thing.func if isinstance(thing, functools.partial) else thing
        if isinstance(function, types.FunctionType) and not _is_saved(function):
            edited.add(function.__module__)
    sources = b"".join(map(_source_of, sorted(edited)))
    fingerprint = hashlib.sha256(stable.getvalue() + sources + sys.version.encode()).hexdigest()
    return fingerprint[:12], content.getvalue()


def _user_modules() -> list[types.ModuleType]:
    """Those that are not installed, which workers and other machines may be unable to import."""
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, types.ModuleType)
        and vars(module).get("__name__") == name
        and _is_user_file(vars(module).get("__file__"), name)
        and name not in cloudpickle.list_registry_pickle_by_value()
    ]


def _is_user_file(file: object, module: str) -> bool:
    if not (isinstance(file, str) and os.path.isabs(file) and file.endswith(".py")):
        return False
    if "site-packages" in file or "dist-packages" in file or module.partition(".")[0] in LIBRARIES:
        return False
    return not file.startswith(os.path.join(sysconfig.get_path("stdlib"), ""))


def _top_folder(module: types.ModuleType) -> Path:
    """The entry of `sys.path` in which it was found."""
    file = Path(str(module.__file__))
    return file.parents[module.__name__.count(".") + (file.name == "__init__.py")]


def _file_of(module: str) -> str | None:
    """Of the module's top package, if the module has not been imported. Nothing is run."""
    if module in sys.modules:
        return vars(sys.modules[module]).get("__file__")
    found = importlib.util.find_spec(module.partition(".")[0]) if module else None
    return found.origin if found else None


def _source_of(module: str) -> bytes:
    """With the modules beside it that it imports, unless it is a library's."""
    file = _file_of(module)
    if not (file and os.path.isfile(file)):
        return b""
    if not _is_user_file(file, module):
        return Path(file).read_bytes()
    found = (code.collect([module], os.path.abspath(entry)) for entry in sys.path)
    sources = next(filter(None, found), code.Sources())
    return ascii(sorted(sources.items())).encode() + Path(file).read_bytes()


@contextlib.contextmanager
def _by_value(modules: list[types.ModuleType]) -> Iterator[None]:
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_saved(thing: Any) -> bool:
    """Whether a module, or the module of a class or a function, is pickled by value."""
    name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    return (
        name == "__main__" or name not in sys.modules or name in cloudpickle.list_registry_pickle_by_value()
    )


class _SparingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what no function reads of a module, an object or a dict, and the environment."""

    def __init__(self, file: io.BytesIO, used: UsedValues) -> None:
        super().__init__(file)
        self._used = used
        used.forget_parts()

    def reducer_override(self, thing: Any) -> Any:
        if thing is os.environ:
            return getattr, (os, "environ")
        if isinstance(thing, types.ModuleType) and _is_saved(thing):
            members = {name: value for name, value in vars(thing).items() if name in self._used.names}
            members.pop("__builtins__", None)
            return types.ModuleType, (thing.__name__,), members
        if isinstance(thing, CACHED_FUNCTION) and _is_saved(thing):
            return functools.lru_cache, (thing.__wrapped__,)
        reduced = super().reducer_override(thing)
        if isinstance(thing, types.FunctionType) and reduced is not NotImplemented:
            self._spare(thing, slots=reduced[2][1])
        if isinstance(thing, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Under its usual id, loading a class would put these copies of its methods on the user's class.
            make, (*arguments, class_id, extra), *state = reduced
            return make, (*arguments, f"saved {class_id}", extra), *state
        return reduced

    def _spare(self, function: types.FunctionType, slots: dict[str, Any]) -> None:
        """`slots` is cloudpickle's state of the function, and is changed in place."""
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        closure = {name: cell.cell_contents for name, cell in cells.items() if _is_filled(cell)}
        self._used.learn(function.__code__, slots["__globals__"] | closure)
        for name, value in slots["__globals__"].items():
            slots["__globals__"][name] = self._used.part_of(value)
        for name, value in closure.items():
            if (part := self._used.part_of(value)) is not value:
                cells[name] = types.CellType(part)
                slots["__closure__"] = tuple(cells.values())


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


class _SurveyingPickler(_SparingPickler):
    """Only finds the functions, and the modules that are imported."""

    def __init__(self, file: io.BytesIO, used: UsedValues) -> None:
        super().__init__(file, used)
        self.modules: set[str] = set()

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Tensor):
            return str, ()
        if isinstance(thing, types.ModuleType):
            self.modules.add(thing.__name__)
        elif isinstance(thing, type | types.FunctionType):
            self.modules.add(thing.__module__)
        return super().reducer_override(thing)


class _StablePickler(_SparingPickler):
    """Leaves out memory addresses, the names of cells and cloudpickle's random ids. Nothing can load this."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Tensor):
            return str, (tensors_digest({str(thing.requires_grad): thing.detach()}),)
        if isinstance(thing, types.CodeType):
            return tuple, ([thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames],)
        reduced = super().reducer_override(thing)
        if isinstance(thing, type) and reduced is not NotImplemented and len(reduced) > 2:
            return tuple, ([thing.__qualname__, thing.__bases__],), *reduced[2:]
        return reduced
