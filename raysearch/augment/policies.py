"""Random chains of image operations.

AutoAugment (Cubuk et al., 2019), RandAugment (Cubuk et al., 2020), TrivialAugment (Müller and Hutter, 2021)
and AugMix (Hendrycks et al., 2020).
"""

from functools import cache

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import dirichlet, integers, random_depths, uniform
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.augment.operations import apply_each, operations
from raysearch.errors import InputError

Ranges = dict[str, tuple[float, float]]
"""Each operation's amount at its weakest and strongest. A range from 0 gets a random sign."""

AUTOAUGMENT_RANGES: Ranges = {  # as in torchvision.transforms.AutoAugment
    **dict.fromkeys(("ShearX", "ShearY"), (0, 0.3)),
    **dict.fromkeys(("TranslateX", "TranslateY"), (0, 150 / 331)),
    "Rotate": (0, 30),
    **dict.fromkeys(("Brightness", "Color", "Contrast", "Sharpness"), (0, 0.9)),
    "Posterize": (8, 4),
    "Solarize": (1, 0),
    **dict.fromkeys(("AutoContrast", "Equalize", "Invert"), (0, 0)),
}
RAND_AUGMENT_RANGES: Ranges = {  # as in torchvision.transforms.RandAugment
    name: bounds for name, bounds in AUTOAUGMENT_RANGES.items() if name != "Invert"
}
TRIVIAL_AUGMENT_RANGES: Ranges = {  # as in torchvision.transforms.TrivialAugmentWide, but for the shifts
    **RAND_AUGMENT_RANGES,
    **dict.fromkeys(("ShearX", "ShearY", "Brightness", "Color", "Contrast", "Sharpness"), (0, 0.99)),
    "Rotate": (0, 135),
    "Posterize": (8, 2),
}
TOP_BIN = 30
"""RandAugment's and TrivialAugment's magnitudes run from 0 to this."""
AUGMIX_RANGES: Ranges = {  # the paper's operations, which leave out those that overlap the benchmark
    **dict.fromkeys(("ShearX", "ShearY"), (0, 0.3)),
    **dict.fromkeys(("TranslateX", "TranslateY"), (0, 1 / 3)),
    "Rotate": (0, 30),
    "Posterize": (4.5, 0.5),  # rounds to 4 − ⌊4 × strength⌋ bits
    "Solarize": (1, 0),
    **dict.fromkeys(("AutoContrast", "Equalize"), (0, 0)),
}


def _amounts(bounds: Tensor, strength: Tensor, generator: Generator | None) -> Tensor:
    """Convert a `strength` in [0, 1] to each operation's own unit, given its …×2 `bounds`."""
    weakest, strongest = bounds.unbind(-1)
    negative = (weakest == 0) & (uniform(strength.shape, strength, generator) < 0.5)
    amounts = weakest.lerp(strongest, strength)
    return torch.where(negative, -amounts, amounts)


@cache
def _bounds(ranges: tuple[tuple[float, float], ...], device: torch.device) -> Tensor:
    """Return the ranges as an operations×2 tensor. It is cached, because copying to a GPU blocks the host."""
    return torch.tensor(ranges, device=device)


@cache
def _sub_policies(policy: str, contrast: bool, device: torch.device) -> Tensor:
    """Return a 25×2×3 tensor: the index, probability and strength of each sub-policy's two operations."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy

    if policy not in (known := [member.value for member in AutoAugmentPolicy]):
        raise InputError(f"`{policy}` is not an AutoAugment policy; use {', '.join(known)}")
    names = list(AUTOAUGMENT_RANGES)
    rows = [
        [
            (names.index(name), probability if contrast or "Contrast" not in name else 0, (level or 0) / 9)
            for name, probability, level in pair
        ]
        for pair in AutoAugment(AutoAugmentPolicy(policy)).policies
    ]
    return torch.tensor(rows, device=device)


@accepts_single_and_uint8
def autoaugment(
    images: Tensor, policy: str = "cifar10", contrast: bool = True, generator: Generator | None = None
) -> Tensor:
    """Apply one of AutoAugment's 25 learned sub-policies to each image.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        policy: The data set that the policy was learned on: `cifar10`, `imagenet` or `svhn`.
        contrast: False skips Contrast and AutoContrast.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import autoaugment
        >>> autoaugment(torch.rand(8, 3, 32, 32), policy="imagenet").shape
        torch.Size([8, 3, 32, 32])
    """
    table = _sub_policies(policy, contrast, images.device)
    bounds = _bounds(tuple(AUTOAUGMENT_RANGES.values()), images.device)
    choices = operations(list(AUTOAUGMENT_RANGES), mode="nearest", fill=128 / 255)
    for stage in table[integers(len(table), (len(images),), images, generator)].unbind(1):
        index, probability, strength = stage.unbind(1)
        chosen = torch.where(uniform((len(images),), images, generator) < probability, index.long(), -1)
        images = apply_each(images, choices, chosen, _amounts(bounds[chosen], strength, generator))
    return images


def _random_operation(
    images: Tensor, ranges: Ranges, bins: Tensor, strength: float, generator: Generator | None
) -> Tensor:
    """Give image i one of the operations, or with the same chance none, at the magnitude `bins[i]`."""
    bounds = _bounds(tuple(ranges.values()), images.device)
    choices = operations(list(ranges), mode="nearest", fill=0.0, strength=strength)
    chosen = integers(len(choices) + 1, bins.shape, images, generator) - 1
    return apply_each(images, choices, chosen, _amounts(bounds[chosen], bins / TOP_BIN, generator))


@accepts_single_and_uint8
def rand_augment(
    images: Tensor,
    strength: float = 1.0,
    depth: int = 2,
    magnitude: int = 9,
    generator: Generator | None = None,
) -> Tensor:
    """Apply RandAugment: several random operations per image, all at one magnitude.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: Scales every operation, from 0 (no change) to 1 (as published).
        depth: The number of operations per image.
        magnitude: From 0 to 30.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import rand_augment
        >>> rand_augment(torch.rand(8, 3, 32, 32), depth=2, magnitude=9).shape
        torch.Size([8, 3, 32, 32])
    """
    bins = torch.full((len(images),), magnitude, device=images.device)
    for _ in range(depth):
        images = _random_operation(images, RAND_AUGMENT_RANGES, bins, strength, generator)
    return images


@accepts_single_and_uint8
def trivial_augment(images: Tensor, strength: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Apply TrivialAugment: one random operation per image, at a random magnitude.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: Scales every operation, from 0 (no change) to 1 (as published).
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import trivial_augment
        >>> trivial_augment(torch.rand(8, 3, 32, 32), strength=0.5).shape
        torch.Size([8, 3, 32, 32])
    """
    height, width = images.shape[2:]
    # A shift is at most 32 pixels, and at most the side of a smaller image.
    shifts = {"TranslateX": (0, min(32 / width, 1)), "TranslateY": (0, min(32 / height, 1))}
    bins = integers(TOP_BIN + 1, (len(images),), images, generator)
    return _random_operation(images, TRIVIAL_AUGMENT_RANGES | shifts, bins, strength, generator)


def augmix_operation(images: Tensor, strength: float, generator: Generator | None) -> Tensor:
    """Give each image one of AugMix's operations, at its usual severity of 3."""
    bounds = _bounds(tuple(AUGMIX_RANGES.values()), images.device)
    choices = operations(list(AUGMIX_RANGES), mode="bilinear", fill=0.0, strength=strength)
    chosen = integers(len(choices), (len(images),), images, generator)
    level = (0.1 + 2.9 * uniform((len(images),), images, generator)) / 10
    return apply_each(images, choices, chosen, _amounts(bounds[chosen], level, generator))


@accepts_single_and_uint8
def augmix(
    images: Tensor,
    severity: int = 3,
    chains: int = 3,
    depth: int | None = None,
    alpha: float = 1.0,
    generator: Generator | None = None,
) -> Tensor:
    """Apply AugMix: blend each image with copies that went through chains of random operations.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        severity: Each operation's level is drawn from U(0.1, `severity`), on a scale up to 10.
        chains: The number of copies.
        depth: The number of operations per copy. By default it is drawn from 1 to 3.
        alpha: The concentration of the Dirichlet and Beta distributions of the blending weights.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import augmix
        >>> augmix(torch.rand(8, 3, 32, 32), severity=5).shape
        torch.Size([8, 3, 32, 32])
    """
    bounds = _bounds(tuple(AUGMIX_RANGES.values()), images.device)
    choices = operations(list(AUGMIX_RANGES), mode="bilinear", fill=0.0)
    copies = images.repeat_interleave(chains, 0)
    per_copy = (len(copies),)
    length = random_depths(depth, copies, generator)
    for position in range(depth or 3):
        chosen = integers(len(choices), per_copy, images, generator).masked_fill(position >= length, -1)
        strength = (0.1 + (severity - 0.1) * uniform(per_copy, images, generator)) / 10
        copies = apply_each(copies, choices, chosen, _amounts(bounds[chosen], strength, generator))
    shares = dirichlet(alpha, (len(images), chains), images, generator)
    mixed = (copies.unflatten(0, (len(images), chains)) * shares[..., None, None, None]).sum(1)
    blend = dirichlet(alpha, (len(images), 2), images, generator)[:, 0, None, None, None]
    return images.lerp(mixed.to(images.dtype), blend.to(images.dtype)).clamp_(0, 1)
