"""Where in a spec something that looks like a number may be text."""

import json
from collections.abc import Callable
from typing import Any

from raysearch.spec.problems import KeyPath
from raysearch.spec.values import FUNCTION, number_if_possible

NAMES: tuple[KeyPath, ...] = (
    ("name",),
    ("code",),
    *(
        ("data", key)
        for key in ("source", "root", "group_by", "classes", "columns", "images", "splits", "shifted")
    ),
    *(("final", "corruptions", key) for key in ("source", "normalize_by")),
)
ALWAYS_SAVED = {
    "source",
    "root",
    "validation",
    "train_limit",
    "test_limit",
    "image_size",
    "group_by",
    "stream",
}
"""The keys of `data` that every version has written into a run's spec."""


def is_name(path: KeyPath) -> bool:
    """Whether this setting names a run, a file or a column, so that `007` is not 7."""
    return any(path[: len(name)] == name for name in NAMES)


def is_parameter(path: KeyPath) -> bool:
    """Whether this goes to a user's function or another library's transform, and so has no declared type."""
    steps = map(str, path[2:-1]) if path[:1] == ("families",) else ()
    return any(step == "transform" or FUNCTION.fullmatch(step) for step in steps)


def is_saved(values: Any) -> bool:
    """Whether a run wrote this spec, which it does with every default."""
    if not isinstance(values, dict) or not isinstance(values.get("data"), dict):
        return False
    return values.keys() >= {"version", "code"} and values["data"].keys() >= ALWAYS_SAVED


def quotes_decide(content: bytes, values: Any) -> bool:
    """Not in JSON, which can write `8/255` only in quotes, nor in a spec saved before `data.columns` existed.

    Those versions read every parameter as a number if they could, and saved it in quotes.
    """
    if is_saved(values) and "columns" not in values["data"]:
        return False
    try:
        json.loads(content)
    except ValueError:
        return True
    return False


def unquoted(values: Any) -> Any:
    """A spec's values as if nothing had been quoted."""
    return _with_parameters(values, (), str)


def for_saving(families: dict[str, Any]) -> Any:
    """With each parameter that stands for a number as that number, so that YAML puts no quotes around it."""
    return _with_parameters(families, ("families",), number_if_possible)


def _with_parameters(node: Any, path: KeyPath, change: Callable[[str], Any]) -> Any:
    if isinstance(node, dict):
        return {key: _with_parameters(item, (*path, key), change) for key, item in node.items()}
    if isinstance(node, list):
        return [_with_parameters(item, (*path, index), change) for index, item in enumerate(node)]
    return change(node) if isinstance(node, str) and is_parameter(path) else node
