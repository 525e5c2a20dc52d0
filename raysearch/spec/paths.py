"""The settings that name files and folders. All of this works on a spec's values as they are written."""

import functools
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raysearch.spec.document import Document
from raysearch.spec.problems import KeyPath, SpecError
from raysearch.spec.recipe import LOCAL_DIR, names_files
from raysearch.spec.tasks import DEFAULT_TASK, task_spec

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3500
"""Leaves room below Linux's 4,096 for the files in a folder."""


def file_settings(values: dict[str, Any]) -> Iterator[KeyPath]:
    """The keys whose values name a file or a folder."""
    data = values["data"]
    if data["source"] not in task_spec(values.get("task", DEFAULT_TASK)).built_in_data:
        yield "data", "source"
    for key in ("root", "images"):
        if data.get(key):
            yield "data", key
    for name in data.get("shifted", {}):
        yield "data", "shifted", name
    if values.get("code"):
        yield ("code",)
    corruptions = values.get("final", {}).get("corruptions") or {}
    if corruptions.get("source", "auto") not in ("auto", "official", "generated"):
        yield "final", "corruptions", "source"
    yield from _model_files(("model",), values.get("model"))
    for name, model in values.get("references", {}).items():
        yield from _model_files(("references", name), model)


def _model_files(key: KeyPath, model: Any) -> Iterator[KeyPath]:
    if isinstance(model, str) and names_files(model):
        yield key
    elif isinstance(model, dict):
        for setting in ("file", "weights"):
            if model.get(setting):
                yield *key, setting
        if str(model.get("timm")).startswith(LOCAL_DIR):
            yield *key, "timm"


def transformers_names(values: dict[str, Any]) -> Iterator[KeyPath]:
    """The keys whose values name a `transformers` model, which may be a folder."""
    models: dict[KeyPath, Any] = {("model",): values.get("model")}
    for name, model in values.get("references", {}).items():
        models["references", name] = model
    for name, family in values.get("families", {}).items():
        models |= _by_key(("families", name, "model"), (family or {}).get("model"))
    for key, model in models.items():
        if isinstance(model, dict) and model.get("transformers"):
            yield from _by_key((*key, "transformers"), model["transformers"])


def _by_key(key: KeyPath, value: Any) -> dict[KeyPath, Any]:
    """Each item of a list, or else the one value."""
    if isinstance(value, list):
        return {(*key, position): item for position, item in enumerate(value)}
    return {key: value}


def make_absolute(document: Document, folder: Path) -> None:
    """A path starts from the file's `folder` or, if `--set` gave it, from the current one."""
    values = document.values

    def start_of(key: KeyPath) -> Path:
        return Path.cwd() if document.is_overridden(key) else folder

    for key in file_settings(values):
        _start_from(start_of(key), values, key)
    for key in transformers_names(values):
        name = _value_at(values, key)
        # As in `transformers` itself, a folder comes before a model of the same name on the Hub.
        if name and (name.startswith((".", "~")) or os.path.isdir(start_of(key) / name)):
            _start_from(start_of(key), values, key)


def _start_from(folder: Path, values: dict[str, Any], key: KeyPath) -> None:
    given = _value_at(values, key)
    if "://" in given:
        return
    prefix = LOCAL_DIR if given.startswith(LOCAL_DIR) else ""
    path = folder / os.path.expanduser(given.removeprefix(prefix))
    group = _value_at(values, key[:-1])
    group[key[-1]] = prefix + os.path.normpath(path)


def check_paths(values: dict[str, Any]) -> None:
    """Refuse a path that no file system takes, since every look at the disk would raise."""
    for key in file_settings(values):
        path = _value_at(values, key)
        if "://" in path:
            continue
        encoded = path.encode(errors="replace")
        if b"\0" in encoded:
            raise SpecError(key, "a path cannot hold the null character")
        longest_name = max(map(len, encoded.split(os.sep.encode())))
        if len(encoded) > MAX_PATH_BYTES or longest_name > MAX_NAME_BYTES:
            limits = f"{MAX_NAME_BYTES} bytes a name and {MAX_PATH_BYTES:,} in all"
            raise SpecError(key, f"is too long for a path, which may have {limits}", path)


def _value_at(values: Any, key: KeyPath) -> Any:
    return functools.reduce(operator.getitem, key, values)
