"""From a file or a dict to a checked `Spec`, and back."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.spec.checks import check_spec
from raysearch.spec.document import Document
from raysearch.spec.paths import check_paths, make_absolute
from raysearch.spec.problems import SpecError, explain
from raysearch.spec.spec import Spec
from raysearch.spec.threshold import ORIGINAL, Threshold
from raysearch.spec.values import Settings
from raysearch.spec.yaml_text import for_saving, is_saved, to_yaml
from raysearch.upgrade import Defaults, conventions_of, current_edition

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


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
    if spec.code:
        return document.values | {"code": spec.code}
    return document.values


def _load(source: SpecSource, overrides: Iterable[str], defaults: int | None) -> tuple[Spec, Document]:
    if isinstance(source, Mapping):
        document = Document.of(source, "the spec")
        folder = Path.cwd()
    else:
        file = Path(source)
        document = Document.read(file)
        document.values.setdefault("name", file.stem)
        folder = file.absolute().parent
    document.values.setdefault("defaults", defaults or current_edition().defaults)
    for assignment in overrides:
        document.override(assignment)

    _validate(document)  # Only in valid settings can the paths be found.
    make_absolute(document, folder)
    spec = _validate(document)
    if spec.functions and not spec.code:
        spec = spec.model_copy(update={"code": str(folder)})
    return spec, document


def _validate(document: Document) -> Spec:
    """Raises `InputError`, with the line or the `--set` that gave the wrong setting."""
    try:
        spec = _with_dependent_defaults(_read_settings(document.values))
        check_spec(spec)
        check_paths(document.values)
        # A saved spec must open, though guided search may never have met its invalid combinations.
        if document.overridden or not is_saved(document.values):
            for space in spec.spaces.values():
                space.check_combinations()
    except SpecError as problem:
        raise InputError(f"{document.origin(problem.path)}: {problem}") from None
    return spec


def _read_settings(values: dict[str, Any]) -> Spec:
    defaults = _defaults_of_edition(values["defaults"])
    try:
        return Spec.model_validate(values, context=defaults)
    except ValidationError as error:
        raise explain(error, values) from None


def _defaults_of_edition(edition: Any) -> Defaults:
    latest = current_edition().defaults
    if type(edition) is not int or not 1 <= edition <= latest:
        raise SpecError(("defaults",), f"should be a whole number from 1 to {latest}", edition)
    return conventions_of(edition).defaults


def _with_dependent_defaults(spec: Spec) -> Spec:
    """Fill in the defaults that depend on the optimiser, or on whether the model is trained."""
    rate = spec.default_rate(spec.model, spec.train)
    changes: dict[str, Any] = {"train": spec.train.with_default(lr=rate)}
    if spec.has_original:
        z = Threshold.read(f"{ORIGINAL} - 0.5%")
        changes["selection"] = _unless_given(spec.selection, min_clean_accuracy=z)
        if spec.final.corruptions and spec.task_spec.counts_errors:
            corruptions = _unless_given(spec.final.corruptions, normalize_by=ORIGINAL)
            changes["final"] = spec.final.model_copy(update={"corruptions": corruptions})
    return spec.model_copy(update=changes)


def _unless_given(group: Settings, **defaults: Any) -> Settings:
    missing = {name: value for name, value in defaults.items() if name not in group.model_fields_set}
    return group.model_copy(update=missing)


def dump_spec(spec: Spec, *, with_passwords: bool = False) -> str:
    """The resolved spec as YAML, with every default written out."""
    values = spec.model_dump(mode="json")
    values["families"] = for_saving(spec.families)
    values["model"] = spec.model.model_dump(mode="json", exclude_unset=True)
    if "lr" not in spec.train.model_fields_set:
        del values["train"]["lr"]  # Each model has its own default.
    if spec.is_audit and "test" not in spec.data.model_fields_set:
        del values["data"]["test"]  # An audit holds images out only if this is given.
    if not with_passwords:
        values = _without_passwords(values)
    return to_yaml(values)


def dump_values(values: dict[str, Any]) -> str:
    """`given_values` as YAML."""
    families = for_saving(values.get("families", {}))
    return to_yaml(_without_passwords(values | {"families": families}))


def _without_passwords(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _without_passwords(item) for key, item in node.items()}
    if isinstance(node, list):
        return [_without_passwords(item) for item in node]
    if isinstance(node, str):
        return without_passwords(node)
    return node
