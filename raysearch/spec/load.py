"""From a file or a dict to a checked `Spec`, and back."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.spec.defaults import current_edition
from raysearch.spec.document import Document
from raysearch.spec.fitting import with_fitting_defaults
from raysearch.spec.paths import check_path
from raysearch.spec.problems import KeyPath, SpecError, explain
from raysearch.spec.quoting import for_saving, is_saved
from raysearch.spec.recipe import LOCAL_DIR
from raysearch.spec.spec import Spec
from raysearch.spec.tasks import TERMS
from raysearch.spec.yaml_text import to_yaml

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


def load_spec(source: SpecSource, overrides: Iterable[str] = (), *, defaults: int | None = None) -> Spec:
    """Read and check a spec. Paths in a file are relative to it; all others, to the current folder.

    `defaults` is the edition of the defaults for a spec that names none. Without it, they are today's.
    """
    if isinstance(source, Mapping):
        document, folder = Document.of(source, "the spec"), Path.cwd()
    else:
        document, folder = Document.read(Path(source)), Path(source).absolute().parent
        document.values.setdefault("name", Path(source).stem)
    document.values.setdefault("defaults", defaults or current_edition())
    for assignment in overrides:
        document.override(assignment)
    _validate(document)
    for path in _file_settings(document.values):
        _anchor(document.values, path, Path.cwd() if document.is_overridden(path) else folder)
    spec = _validate(document)
    return spec.model_copy(update={"code": str(folder)}) if spec.functions and not spec.code else spec


def dump_spec(spec: Spec, *, with_passwords: bool = False) -> str:
    """The resolved spec as YAML, with every default written out."""
    values = spec.model_dump(mode="json") | {"families": for_saving(spec.families)}
    values["model"] = spec.model.model_dump(mode="json", exclude_unset=True)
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
        edition = document.values["defaults"]
        if type(edition) is not int or not 1 <= edition <= current_edition():
            raise SpecError(("defaults",), f"should be a whole number from 1 to {current_edition()}", edition)
        try:
            spec = with_fitting_defaults(Spec.model_validate(document.values, context={"edition": edition}))
        except ValidationError as error:
            raise explain(error, document.values) from None
        spec.check()
        for path in _file_settings(document.values):
            check_path(document.values, path)
        if document.overridden or not is_saved(document.values):  # Guided search may never have met one.
            for space in spec.spaces.values():
                space.check_combinations()
    except SpecError as problem:
        raise InputError(f"{document.origin(problem.path)}: {problem}") from None
    return spec


def _file_settings(values: dict[str, Any]) -> Iterator[KeyPath]:
    if values["data"]["source"] not in TERMS[values.get("task", "classification")].built_in_data:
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
    if isinstance(model, str) and (model.endswith(".pt2") or model.startswith(LOCAL_DIR)):
        yield path
    elif isinstance(model, dict):
        yield from ((*path, key) for key in ("file", "weights") if model.get(key))
        if str(model.get("timm")).startswith(LOCAL_DIR):
            yield *path, "timm"


def _anchor(node: Any, path: KeyPath, folder: Path) -> None:
    for key in path[:-1]:
        node = node[key]
    if "://" not in (given := node[path[-1]]):
        prefix = LOCAL_DIR if given.startswith(LOCAL_DIR) else ""
        node[path[-1]] = prefix + os.path.normpath(folder / os.path.expanduser(given.removeprefix(prefix)))
