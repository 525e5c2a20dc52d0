"""A mistake in a spec, and the key at which it was made."""

from typing import Any

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.passwords import without_passwords

KeyPath = tuple[str | int, ...]
NO_VALUE: Any = object()
ADVICE_BY_ERROR_TYPE = {
    "model_type": "should be a mapping of settings",
    "dict_type": "should be a mapping",
    "tuple_type": "should be a list",
    "too_short": "should not be empty",
}


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


class SpecError(InputError):
    """A wrong setting, with its key, so that the message can give its line."""

    def __init__(self, path: KeyPath, advice: str, value: Any = NO_VALUE) -> None:
        self.path = path
        self.advice = advice
        super().__init__(f"{dotted(path)}{_shown(value)}: {advice}" if path else advice)


def _shown(value: Any) -> str:
    """What follows a key in a message, such as ` = 5`."""
    if value is NO_VALUE:
        return ""
    text = without_passwords(f" = {'null' if value is None else value}")
    if len(text) >= 80:
        return text[:77] + "…"
    return text


def explain(error: ValidationError, document: Any, prefix: KeyPath = ()) -> SpecError:
    """Turn pydantic's first complaint about `document` into one line."""
    first = error.errors()[0]
    is_unknown_key = first["type"] == "unknown_key"
    location = first["loc"]
    if is_unknown_key:
        location = (*location, first["ctx"]["key"])
    path, value = _as_written(location, document)
    if first["type"] == "missing":
        return SpecError((*prefix, *path, location[-1]), "is required")
    message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    advice = ADVICE_BY_ERROR_TYPE.get(first["type"], message)
    if isinstance(value, list) and not is_unknown_key:  # Of an axis, only the wrong value is shown.
        value = first["input"]
    return SpecError((*prefix, *path), advice, value)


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
