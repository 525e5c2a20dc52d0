"""From a file or a dict to a checked `Spec`, and back."""

import functools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.spec.document import Document
from raysearch.spec.problems import KeyPath, SpecError, explain
from raysearch.spec.recipe import LOCAL_DIR, names_files
from raysearch.spec.spec import Spec
from raysearch.spec.tasks import DEFAULT_TASK, task_spec
from raysearch.spec.threshold import ORIGINAL, Threshold
from raysearch.spec.values import Settings
from raysearch.spec.yaml_text import for_saving, is_saved, to_yaml
from raysearch.upgrade import Defaults, conventions_of, current_edition

SpecSource = str | os.PathLike[str] | Mapping[str, Any]
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3500
"""Leaves room below Linux's 4,096 for the files in a folder."""


def load_spec(source: SpecSource, overrides: Iterable[str] = (), *, defaults: int | None = None) -> Spec:
    """Read and check a search space. No data is read.

    Args:
        source: A YAML file, or the same as a dict. Paths in a file are relative to it, and all others to the
            current folder.
        overrides: Assignments as `--set` takes them, such as `train.epochs=5`.
        defaults: For a spec that goes on with a saved run, the `defaults` in that run's manifest.

    Returns:
        The spec, with every default filled in.

    Raises:
        InputError: A setting is wrong. The message names it, and its line in the file.

    Example:
        >>> load_spec("space.yaml", ["train.epochs=5"]).train.epochs
        5
    """
    spec, _ = _load(source, overrides, defaults)
    return spec


def given_values(source: SpecSource, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Only the settings that a valid spec gives, with absolute paths, so that they can be saved anywhere."""
    spec, document = _load(source, overrides, None)
    return document.values | ({"code": spec.code} if spec.code else {})


def dump_values(values: dict[str, Any]) -> str:
    """`given_values` as YAML."""
    return to_yaml(_without_passwords(values | {"families": for_saving(values.get("families", {}))}))


def _load(source: SpecSource, overrides: Iterable[str], defaults: int | None) -> tuple[Spec, Document]:
    if isinstance(source, Mapping):
        document, folder = Document.of(source, "the spec"), Path.cwd()
    else:
        document, folder = Document.read(Path(source)), Path(source).absolute().parent
        document.values.setdefault("name", Path(source).stem)
    document.values.setdefault("defaults", defaults or current_edition().defaults)
    for assignment in overrides:
        document.override(assignment)
    _validate(document)
    for path in file_settings(document.values):
        _anchor(document.values, path, Path.cwd() if document.is_overridden(path) else folder)
    for path in transformers_names(document.values):
        _anchor_if_folder(document.values, path, Path.cwd() if document.is_overridden(path) else folder)
    spec = _validate(document)
    if spec.functions and not spec.code:
        spec = spec.model_copy(update={"code": str(folder)})
    return spec, document


def dump_spec(spec: Spec, *, with_passwords: bool = False) -> str:
    """The resolved spec as YAML, with every default written out."""
    values = spec.model_dump(mode="json") | {"families": for_saving(spec.families)}
    values["model"] = spec.model.model_dump(mode="json", exclude_unset=True)
    if "lr" not in spec.train.model_fields_set:
        del values["train"]["lr"]  # Each model has its own default.
    if spec.is_audit and "test" not in spec.data.model_fields_set:
        del values["data"]["test"]  # An audit holds images out only if this is given.
    return to_yaml(values if with_passwords else _without_passwords(values))


def _without_passwords(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _without_passwords(item) for key, item in node.items()}
    if isinstance(node, list):
        return list(map(_without_passwords, node))
    return without_passwords(node) if isinstance(node, str) else node


def _validate(document: Document) -> Spec:
    try:
        defaults = _defaults_of_edition(document.values["defaults"])
        try:
            spec = _with_dependent_defaults(Spec.model_validate(document.values, context=defaults))
        except ValidationError as error:
            raise explain(error, document.values) from None
        spec.check()
        for path in file_settings(document.values):
            _check_path(document.values, path)
        if document.overridden or not is_saved(document.values):  # Guided search may never have met one.
            for space in spec.spaces.values():
                space.check_combinations()
    except SpecError as problem:
        raise InputError(f"{document.origin(problem.path)}: {problem}") from None
    return spec


def _defaults_of_edition(edition: Any) -> Defaults:
    latest = current_edition().defaults
    if type(edition) is not int or not 1 <= edition <= latest:
        raise SpecError(("defaults",), f"should be a whole number from 1 to {latest}", edition)
    return conventions_of(edition).defaults


def file_settings(values: dict[str, Any]) -> Iterator[KeyPath]:
    """The keys of a spec, as it is written, whose values name a file or a folder."""
    if values["data"]["source"] not in task_spec(values.get("task", DEFAULT_TASK)).built_in_data:
        yield "data", "source"
    yield from (("data", key) for key in ("root", "images") if values["data"].get(key))
    for name in values["data"].get("shifted", {}):
        yield "data", "shifted", name
    if values.get("code"):
        yield ("code",)
    corruptions = values.get("final", {}).get("corruptions") or {}
    if corruptions.get("source", "auto") not in ("auto", "official", "generated"):
        yield "final", "corruptions", "source"
    yield from _model_files(("model",), values.get("model"))
    for name, model in values.get("references", {}).items():
        yield from _model_files(("references", name), model)


def _model_files(path: KeyPath, model: Any) -> Iterator[KeyPath]:
    if isinstance(model, str) and names_files(model):
        yield path
    elif isinstance(model, dict):
        yield from ((*path, key) for key in ("file", "weights") if model.get(key))
        if str(model.get("timm")).startswith(LOCAL_DIR):
            yield *path, "timm"


def transformers_names(values: dict[str, Any]) -> Iterator[KeyPath]:
    """The keys whose values name a `transformers` model, which may be a folder."""
    models: dict[KeyPath, Any] = {("model",): values.get("model")}
    models |= {("references", name): model for name, model in values.get("references", {}).items()}
    for name, family in values.get("families", {}).items():
        models |= dict(_items(("families", name, "model"), (family or {}).get("model")))
    for path, model in models.items():
        if isinstance(model, dict) and model.get("transformers"):
            yield from (inner for inner, _ in _items((*path, "transformers"), model["transformers"]))


def _items(path: KeyPath, node: Any) -> list[tuple[KeyPath, Any]]:
    return [((*path, at), item) for at, item in enumerate(node)] if isinstance(node, list) else [(path, node)]


def _anchor_if_folder(values: Any, path: KeyPath, folder: Path) -> None:
    """As in `transformers` itself, a folder comes before a model of the same name on the Hub."""
    name = functools.reduce(operator.getitem, path, values)
    if name and (name.startswith((".", "~")) or os.path.isdir(folder / name)):
        _anchor(values, path, folder)


def _anchor(node: Any, path: KeyPath, folder: Path) -> None:
    for key in path[:-1]:
        node = node[key]
    if "://" not in (given := node[path[-1]]):
        prefix = LOCAL_DIR if given.startswith(LOCAL_DIR) else ""
        node[path[-1]] = prefix + os.path.normpath(folder / os.path.expanduser(given.removeprefix(prefix)))


def _with_dependent_defaults(spec: Spec) -> Spec:
    """Fill in the defaults that depend on the optimiser, or on whether the model is trained."""
    rate = spec.default_rate(spec.model, spec.train)
    changes: dict[str, Any] = {"train": spec.train.with_default(lr=rate)}
    if spec.has_original:
        changes["selection"] = _unless_given(
            spec.selection, min_clean_accuracy=Threshold.read(f"{ORIGINAL} - 0.5%")
        )
        if spec.final.corruptions and spec.task_spec.counts_errors:
            corruptions = _unless_given(spec.final.corruptions, normalize_by=ORIGINAL)
            changes["final"] = spec.final.model_copy(update={"corruptions": corruptions})
    return spec.model_copy(update=changes)


def _unless_given(group: Settings, **defaults: Any) -> Settings:
    missing = {name: value for name, value in defaults.items() if name not in group.model_fields_set}
    return group.model_copy(update=missing)


def _check_path(values: Any, key: KeyPath) -> None:
    """Refuse the path at `key` if no file system takes it, since every look at the disk would raise."""
    path = functools.reduce(operator.getitem, key, values)
    if "://" in path:
        return
    encoded = path.encode(errors="replace")
    if b"\0" in encoded:
        raise SpecError(key, "a path cannot hold the null character")
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(os.sep.encode()))) > MAX_NAME_BYTES:
        limits = f"{MAX_NAME_BYTES} bytes a name and {MAX_PATH_BYTES:,} in all"
        raise SpecError(key, f"is too long for a path, which may have {limits}", path)
