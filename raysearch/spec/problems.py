"""A mistake in a spec, and the key at which it was made."""

from typing import Any

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.passwords import without_passwords

KeyPath = tuple[str | int, ...]
NO_VALUE: Any = object()


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


class SpecError(InputError):
    """A wrong setting, with its key, so that the message can give its line."""

    def __init__(self, path: KeyPath, advice: str, value: Any = NO_VALUE) -> None:
        self.path, self.advice = path, advice
        shown = "" if value is NO_VALUE else without_passwords(f" = {'null' if value is None else value}")
        shown = shown if len(shown) < 80 else shown[:77] + "…"
        super().__init__(f"{dotted(path)}{shown}: {advice}" if path else advice)


def explain(error: ValidationError, document: Any, prefix: KeyPath = ()) -> SpecError:
    """Turn pydantic's first complaint about `document` into one line."""
    first = error.errors()[0]
    unknown = first["type"] == "unknown_key"
    path, value = _as_written((*first["loc"], first["ctx"]["key"]) if unknown else first["loc"], document)
    if first["type"] == "missing":
        name = first["loc"][-1]
        return SpecError((*prefix, *path, name), "is required")
    advice = {
        "model_type": "should be a mapping of settings",
        "dict_type": "should be a mapping",
        "tuple_type": "should be a list",
        "too_short": "should not be empty",
    }.get(first["type"], first["msg"].removeprefix("Value error, ").removeprefix("Input "))
    in_axis = isinstance(value, list) and not unknown
    return SpecError((*prefix, *path), advice, first["input"] if in_axis else value)


def _as_written(location: KeyPath, node: Any) -> tuple[KeyPath, Any]:
    """Follow a pydantic location through the document, where each augmentation adds a level: its name."""
    path: list[str | int] = []
    for depth, part in enumerate(location):
        if (isinstance(node, dict) and part in node) or (isinstance(node, list) and isinstance(part, int)):
            path.append(part)
            node = node[part]  # type: ignore[index]
            is_step = depth > 0 and location[depth - 1] in ("augment", "choices") and isinstance(part, int)
            if is_step and isinstance(node, dict) and len(node) == 1:
                ((name, node),) = node.items()
                path.append(name)
    return tuple(path), node
