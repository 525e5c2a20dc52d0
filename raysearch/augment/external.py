"""Steps that run outside code: the user's `module:function`, or a library's transform by name.

The libraries are torchvision, kornia and albumentations.
"""

import difflib
import importlib
import inspect
import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, host_seed
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.errors import InputError
from raysearch.spec.augment import Custom
from raysearch.spec.code import resolve


def takes_labels(step: Custom) -> bool:
    """Whether the function has a `labels` parameter that the spec does not fill."""
    return (
        "labels" in inspect.signature(resolve(step.function)).parameters and "labels" not in step.parameters
    )


def checked_function(step: Custom) -> Callable[..., Any]:
    """Wrap the user's function so that it raises `InputError` if it changes shape, dtype or device."""
    function = resolve(step.function)
    parameters = inspect.signature(function).parameters
    takes_any = inspect.isfunction(function) and any(
        parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    supplied = ["generator"] if "generator" in parameters or takes_any else []
    if takes_labels(step):
        supplied.append("labels")
    try:
        inspect.signature(function).bind(None, **dict.fromkeys(supplied), **step.parameters)
    except TypeError as error:
        arguments = ", ".join(["images", *supplied, *step.parameters])
        raise InputError(f"`{step.function}` should take ({arguments}): {error}") from None

    def call(images: Tensor, generator: Generator, labels: Tensor | None = None) -> Any:
        known = {"generator": generator, "labels": labels}
        result = function(images, **{name: known[name] for name in supplied}, **step.parameters)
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


LIBRARIES = {
    "torchvision": ("torchvision.transforms.v2", "Transform"),
    "kornia": ("kornia.augmentation", "AugmentationBase2D"),
    "albumentations": ("albumentations", "BasicTransform"),
}
"""Each library's module of transforms, and the class that they derive from."""


@accepts_single_and_uint8
def transform(
    images: Tensor, name: str, probability: float = 1.0, generator: Generator | None = None, **parameters: Any
) -> Tensor:
    """Apply a transform of torchvision, kornia or albumentations, with separate draws for each image.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        name: The library and the class, such as `torchvision.ColorJitter`. It must keep the images' shape.
        probability: The chance that an image is passed to the transform.
        generator: The source of random draws. By default, torch's global generator.
        **parameters: Arguments for the transform's constructor.

    Returns:
        New images with the shape, dtype and device of `images`, clipped to the valid range.

    Example:
        >>> import torch
        >>> from raysearch.augment import transform
        >>> transform(torch.rand(8, 3, 32, 32), "torchvision.ColorJitter", hue=0.1).shape
        torch.Size([8, 3, 32, 32])
    """
    changed = _run_transform(name, parameters, images, host_seed(generator))
    return torch.where(chance(probability, images, generator), changed, images)


def check_transform(name: str, parameters: Mapping[str, Any], shape: torch.Size) -> None:
    """Raise `InputError` unless the transform works on images of this C×H×W shape.

    It is also tried with `p=1`, since a low `p` would skip the images and hide a fault.
    """
    certain = {"p": 1.0} if "p" in inspect.signature(_transform_class(name)).parameters else {}
    images = torch.rand(2, *shape, generator=Generator().manual_seed(0))
    _run_transform(name, parameters, images, seed=0)
    _run_transform(name, {**parameters, **certain}, images, seed=0)


def _import_library(library: str) -> ModuleType:
    if library == "albumentations":
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks PyPI for its latest version.
    try:
        return importlib.import_module(LIBRARIES[library][0])
    except ImportError as error:
        raise InputError(f"This transform needs {library}: run `pip install {library}` ({error})") from None


def _transform_class(name: str) -> type:
    library, _, title = name.partition(".")
    if library not in LIBRARIES:
        raise InputError(f"`{name}` should be library.Name, with one of {', '.join(LIBRARIES)}")
    module = _import_library(library)
    base = getattr(module, LIBRARIES[library][1])
    known = {key: member for key, member in vars(module).items() if isinstance(member, type)}
    known = {key: member for key, member in known.items() if issubclass(member, base)}
    if title not in known:
        close = difflib.get_close_matches(title, known, n=1)
        hint = f"; did you mean `{library}.{close[0]}`?" if close else ""
        raise InputError(f"`{title}` is not an image transform of {module.__name__}{hint}")
    return known[title]


def _run_transform(name: str, parameters: Mapping[str, Any], images: Tensor, seed: int) -> Tensor:
    kind = _transform_class(name)
    # Checked here, because albumentations only warns of a parameter that it does not know.
    valid = inspect.signature(kind).parameters
    if unknown := sorted(parameters.keys() - valid.keys()):
        raise InputError(f"`{name}` has no parameter `{unknown[0]}`. Valid here: {', '.join(valid)}")
    try:
        with _seeded(seed, images.device):
            changed = _call_library(name, kind(**parameters), images, seed)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"`{name}` fails on {_shape_text(images)} images: {type(error).__name__}: {cause}"
        ) from error
    if changed.shape != images.shape:
        raise InputError(
            f"`{name}` turns {_shape_text(images)} images into {_shape_text(changed)}; "
            "it should keep their shape"
        )
    return changed.to(images).clamp(0, 1)


def _call_library(name: str, built: Any, images: Tensor, seed: int) -> Tensor:
    """Call the transform on the images in the layout and dtype that its library expects."""
    images = images.clone(memory_format=torch.contiguous_format)  # Some transforms work in place.
    if name.startswith("kornia."):
        changed: Tensor = built(images)
    elif name.startswith("albumentations."):
        built.set_random_seed(seed)
        arrays = _to_uint8(images).permute(0, 2, 3, 1).contiguous().numpy()
        results = np.stack([np.atleast_3d(built(image=array)["image"]) for array in arrays])
        changed = torch.from_numpy(results).permute(0, 3, 1, 2)
    else:
        # torchvision draws once a call, so it gets one image at a time. Its JPEG takes only bytes.
        source = _to_uint8(images) if name == "torchvision.JPEG" else images
        changed = torch.stack([built(image) for image in source])
    return changed / 255 if changed.dtype == torch.uint8 else changed


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which the libraries draw from, and put them back afterwards."""
    gpus = [device.index] if device.type == "cuda" else []
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=gpus):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            for index in gpus:
                torch.cuda.default_generators[index].manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _to_uint8(images: Tensor) -> Tensor:
    return (images * 255).round_().to("cpu", torch.uint8)


def _shape_text(images: Tensor) -> str:
    return "×".join(map(str, images.shape[1:]))
