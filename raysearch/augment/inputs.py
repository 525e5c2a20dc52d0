"""Check and convert the images given to public functions, without reading values from a GPU."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from raysearch.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def check_images(images: object, name: str) -> None:
    """Raise `InputError`, naming the function `name`, unless these are float or uint8 (N×)C×H×W images."""
    wanted = f"{name} takes a tensor of N×C×H×W or C×H×W, as floats from 0 to 1 or as uint8"
    if not isinstance(images, Tensor):
        raise InputError(f"{wanted}, and got a {type(images).__name__}")
    if not (images.is_floating_point() or images.dtype == torch.uint8):
        raise InputError(f"{wanted}, and got {images.dtype}")
    if images.ndim not in (3, 4):
        raise InputError(f"{wanted}, and got the shape {tuple(images.shape)}")
    if images.shape[-3] > 4 and images.shape[-1] in (1, 3, 4):
        raise InputError(f"{wanted}. The shape {tuple(images.shape)} seems to have its channels last")


def accepts_single_and_uint8(function: F) -> F:
    """Let a function of a float N×C×H×W batch also take one image or uint8, and return the same kind."""

    @functools.wraps(function)
    def call(images: Tensor, *arguments: Any, **keywords: Any) -> Any:
        check_images(images, function.__name__)
        if images.ndim == 4 and images.is_floating_point():
            return function(images, *arguments, **keywords)
        if images.ndim == 3 and "labels" in keywords:
            raise InputError(f"{function.__name__} mixes the images of a batch, and got one image")
        batch = images[None] if images.ndim == 3 else images
        result = function(batch if batch.is_floating_point() else batch / 255, *arguments, **keywords)
        if isinstance(result, tuple):
            return (restore_format(result[0], images), *result[1:])
        return restore_format(result, images)

    return cast(F, call)


def restore_format(batch: Tensor, given: Tensor) -> Tensor:
    """Convert a float N×C×H×W result back to uint8 or to one image, if that is what was `given`."""
    if given.dtype == torch.uint8 and batch.is_floating_point():
        batch = batch.mul(255).round_().byte()
    return batch[0] if given.ndim == 3 else batch
