"""The user's own `module:function` as a step."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Generator, Tensor

from raysearch.errors import InputError
from raysearch.spec.augment import Custom
from raysearch.spec.code import resolve


def takes_labels(step: Custom) -> bool:
    """Whether the function has a `labels` parameter that the spec does not fill."""
    return (
        "labels" in inspect.signature(resolve(step.function)).parameters and "labels" not in step.parameters
    )


def checked(step: Custom) -> Callable[..., Any]:
    """The function, held to returning the kind of images, and of labels, that it was given."""
    function = resolve(step.function)
    supplied = ["generator", "labels"] if takes_labels(step) else ["generator"]
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(supplied), **step.parameters)
    except TypeError as error:
        arguments = ", ".join(["images", *supplied, *step.parameters])
        raise InputError(f"`{step.function}` should take ({arguments}): {error}") from None

    def call(images: Tensor, generator: Generator, labels: Tensor | None = None) -> Any:
        more = {} if labels is None else {"labels": labels}
        result = function(images, generator=generator, **more, **step.parameters)
        expected = _describe(images if labels is None else (images, labels))
        if _describe(result) != expected:
            raise InputError(f"`{step.function}` returned {_describe(result)}; it should return {expected}")
        return result

    return call


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)} on {value.device}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    return f"a value of type {type(value).__name__}"
