"""Whether the code that a run names is the user's own, so that an audit may run it unasked."""

import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from raysearch.errors import InputError
from raysearch.results.run_state import RunState
from raysearch.spec import code
from raysearch.spec.document import parse
from raysearch.store.cache_folder import cache_folder
from raysearch.store.inputs import CODE, INPUTS, kept_modules, saved_modules
from raysearch.store.run import SPEC

NOTEBOOK_MODULE = re.compile(r"notebook_[0-9a-f]{12}\.py")
_DEFINED_HERE: set[tuple[str, str]] = set()


def defined_here(sources: code.Sources) -> None:
    """Note the modules that this process has made of its own networks and functions."""
    _DEFINED_HERE.update(sources.items())


def check_trusted(state: RunState, functions: Sequence[str]) -> None:
    """Refuse a run if any of these functions of it is not the user's. Nothing is imported."""
    for function in functions:
        if not is_users(state, function):
            raise InputError(
                f"{state.folder} needs `{function}`, whose code is not known to be yours: the file that it "
                f"was read from has changed or is not here. Scoring the run would run its copy in "
                f"{CODE}. If you trust whoever made the run, pass --trust, or trust=True in Python."
            )


def is_users(state: RunState, function: str) -> bool:
    """True if it is unchanged where the run read it, or this process defined it, or it is installed."""
    folder = state.spec.code
    if folder and (_is_in_a_run(Path(folder), state) or _follows_the_reader(state)):
        return False
    originals = code.collect([function], folder)
    if folder and originals:
        return _are_unchanged(state, function, originals, Path(folder))
    if code.collect([function], kept_modules(state.folder)):
        return _DEFINED_HERE.issuperset(saved_modules(state.folder).items())
    return _is_installed(function, state)


def code_folder(state: RunState, functions: Sequence[str]) -> str | None:
    """The user's folder if it has these functions as the run did, or else the run's copy."""
    for folder in (state.spec.code, kept_modules(state.folder)):
        present = [function for function in functions if code.collect([function], folder)]
        digests = {function: code.code_digest(function, folder) for function in present}
        if digests and digests.items() <= state.manifest.code.items():
            return folder
    return None


def _are_unchanged(state: RunState, function: str, originals: code.Sources, folder: Path) -> bool:
    """Whether the files in the folder are those that the run saved. They are then what is imported."""
    if any(_is_in_a_run(folder / name, state) for name in originals):
        return False
    is_from_notebook = any(map(NOTEBOOK_MODULE.fullmatch, originals))
    is_in_cache = folder.resolve().is_relative_to(cache_folder().resolve())
    if is_from_notebook and not (is_in_cache or _DEFINED_HERE.issuperset(originals.items())):
        return False  # They lie in someone else's cache.
    saved = saved_modules(state.folder)
    if any(saved.get(name, text) != text for name, text in originals.items()):
        return False
    return code.code_digest(function, str(folder)) == state.manifest.code[function]


def _is_installed(function: str, state: RunState) -> bool:
    """Python's own modules hold no network, and can run any command that the run gives as a parameter."""
    parts = function.partition(":")[0].split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts:
        return False
    package = importlib.util.find_spec(parts[0])
    if package is None:
        return False
    places = [Path(place).resolve() for place in package.submodule_search_locations or [str(package.origin)]]
    run = state.folder.local
    if run and any(run.resolve().is_relative_to(place) for place in places):
        return False  # The import could reach into the run.
    return not any(_is_in_a_run(place, state) for place in places)


def _follows_the_reader(state: RunState) -> bool:
    """A run saves its code's absolute path. Any other was put there, and may lead to what came with it."""
    saved = str(parse(state.folder.read(SPEC) or b"", SPEC).get("code"))
    is_absolute = os.path.isabs(saved) and Path(os.path.normpath(saved)).parts[1:2] != ("proc",)
    return not is_absolute and state.spec.code != os.getcwd()


def _is_in_a_run(path: Path, state: RunState) -> bool:
    """A file that came with a run proves nothing about the run's copy of it."""
    real = Path(os.path.realpath(path))
    if INPUTS in real.parts:
        return True
    return state.folder.local is not None and real.is_relative_to(state.folder.local.resolve())
