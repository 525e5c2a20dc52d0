"""What the transform of a data set in memory does: how it normalises, and which of its steps are random."""

import copy
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torchvision import transforms

Statistics = tuple[list[float], list[float]]
"""A mean and a deviation for each channel, of pixels from 0 to 1."""
RANDOM_STEPS = (
    "Rand",
    "AugMix",
    "AutoAugment",
    "ColorJitter",
    "ElasticTransform",
    "GaussianBlur",
    "GaussianNoise",
    "JPEG",
    "ScaleJitter",
    "TrivialAugment",
)
"""How the names of torchvision's and timm's begin."""
MAX_DEPTH = 6
TRIES = 20


def normalisations(transform: Any, depth: int = 0) -> list[Statistics]:
    """The distinct ones among its steps or, for a function, among the values that it uses."""
    name = type(transform).__name__
    if name in ("Normalize", "ImageClassification") and hasattr(transform, "std"):
        return [(np.ravel(transform.mean).tolist(), np.ravel(transform.std).tolist())]
    if "ImageProcessor" in name and getattr(transform, "do_normalize", False):
        return [(np.ravel(transform.image_mean).tolist(), np.ravel(transform.image_std).tolist())]
    found: list[Statistics] = []
    for inner in _inner_steps(transform) if depth < MAX_DEPTH else ():
        found += [statistics for statistics in normalisations(inner, depth + 1) if statistics not in found]
    return found


def _inner_steps(transform: Any) -> Iterator[Any]:
    if isinstance(transform, nn.Sequential):
        yield from transform
    elif isinstance(transform, functools.partial):
        yield from (transform.func, *transform.args, *transform.keywords.values())
    elif isinstance(transform, types.MethodType):
        yield from (transform.__func__, transform.__self__)
    elif isinstance(transform, types.FunctionType):
        yield from transform.__defaults__ or ()
        yield from inspect.getclosurevars(transform).nonlocals.values()
        yield from (transform.__globals__.get(name) for name in _names_in(transform.__code__))
    elif callable(transform) and not isinstance(transform, type):
        for value in getattr(transform, "__dict__", {}).values():
            yield from value if isinstance(value, list | tuple) else [value]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def without_random_steps(transform: Any, left_out: list[str]) -> Any:
    """A copy without the libraries' random steps, whose names go to `left_out`. A crop takes the centre.

    Anything that is not a transform is returned as it is.
    """
    kind = type(transform)
    if kind.__module__.startswith(("torchvision.", "timm.")) and kind.__name__.startswith(RANDOM_STEPS):
        if _is_fixed(transform):
            return transform
        left_out.append(kind.__name__)
        return _centred(transform)
    if kind is nn.Sequential:
        return transforms.Compose([without_random_steps(step, left_out) for step in transform])
    if kind.__name__ == "Compose" and kind.__module__.startswith("torchvision."):
        fixed = copy.copy(transform)
        fixed.transforms = [without_random_steps(step, left_out) for step in transform.transforms]
        return fixed
    if kind.__name__ == "StandardTransform":
        return kind(without_random_steps(transform.transform, left_out), transform.target_transform)
    return transform


def _is_fixed(step: Any) -> bool:
    """Whether it always makes the same change, as a flip with `p=1` or a blur of one strength does."""
    if "Crop" in type(step).__name__ or getattr(step, "p", 1) != 1:
        return False
    image = torch.randint(256, (3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    with torch.random.fork_rng(devices=[]):
        try:
            first = step(image)
            return not first.equal(image) and all(step(image).equal(first) for _ in range(TRIES))
        except Exception:  # It takes another kind of image.
            return False


def _centred(step: Any) -> Any:
    """What stands for a random step when images are tested."""
    name = type(step).__name__
    if name.startswith("RandomResizedCrop"):
        return transforms.Compose([transforms.Resize(max(step.size)), transforms.CenterCrop(step.size)])
    if name == "RandomCrop":
        return transforms.CenterCrop(step.size)
    return nn.Identity()
