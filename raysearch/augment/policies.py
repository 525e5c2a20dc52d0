"""Random chains of image operations.

AutoAugment (Cubuk et al., 2019), RandAugment (Cubuk et al., 2020), TrivialAugment (Müller and Hutter, 2021)
and AugMix (Hendrycks et al., 2020).
"""

from functools import cache

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import dirichlet, integers, uniform
from raysearch.augment.inputs import takes_any_images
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
    """From …×2 `bounds` and a `strength` in [0, 1] to the operations' own units."""
    weakest, strongest = bounds.unbind(-1)
    negative = (weakest == 0) & (uniform(strength.shape, strength, generator) < 0.5)
    return weakest.lerp(strongest, strength) * (1 - 2 * negative)


@cache
def _bounds(ranges: tuple[tuple[float, float], ...], device: torch.device) -> Tensor:
    """Kept, because each copy to a GPU would wait for it."""
    return torch.tensor(ranges, device=device)


@cache
def _sub_policies(policy: str, contrast: bool, device: torch.device) -> Tensor:
    """25×2×3: the index, probability and strength of each sub-policy's two operations."""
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


@takes_any_images
def autoaugment(
    images: Tensor, policy: str = "cifar10", contrast: bool = True, generator: Generator | None = None
) -> Tensor:
    """Give each image one of the 25 sub-policies learnt on `cifar10`, `imagenet` or `svhn`.

    `images` is float N×C×H×W in [0, 1]. `contrast=False` skips Contrast and AutoContrast.
    """
    table = _sub_policies(policy, contrast, images.device)
    bounds = _bounds(tuple(AUTOAUGMENT_RANGES.values()), images.device)
    choices = operations(list(AUTOAUGMENT_RANGES), mode="nearest", fill=128 / 255)
    for stage in table[integers(len(table), (len(images),), images, generator)].unbind(1):
        index, probability, strength = stage.unbind(1)
        chosen = torch.where(uniform((len(images),), images, generator) < probability, index.long(), -1)
        images = apply_each(images, choices, chosen, _amounts(bounds[chosen], strength, generator))
    return images


def _any_operation(
    images: Tensor, ranges: Ranges, bins: Tensor, strength: float, generator: Generator | None
) -> Tensor:
    """Give image i one of the operations, or with the same chance none, at the magnitude `bins[i]`."""
    bounds = _bounds(tuple(ranges.values()), images.device)
    choices = operations(list(ranges), mode="nearest", fill=0.0, strength=strength)
    chosen = integers(len(choices) + 1, bins.shape, images, generator) - 1
    return apply_each(images, choices, chosen, _amounts(bounds[chosen], bins / TOP_BIN, generator))


@takes_any_images
def rand_augment(
    images: Tensor,
    strength: float = 1.0,
    depth: int = 2,
    magnitude: int = 9,
    generator: Generator | None = None,
) -> Tensor:
    """Give each image `depth` random operations, all at `magnitude` out of 30.

    `images` is float N×C×H×W in [0, 1]. `strength`, from 0 to 1, weakens every operation.
    """
    bins = torch.full((len(images),), magnitude, device=images.device)
    for _ in range(depth):
        images = _any_operation(images, RAND_AUGMENT_RANGES, bins, strength, generator)
    return images


@takes_any_images
def trivial_augment(images: Tensor, strength: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Give each image one random operation at a random magnitude.

    `images` is float N×C×H×W in [0, 1]. `strength`, from 0 to 1, weakens every operation.
    """
    height, width = images.shape[2:]
    # A shift is at most 32 pixels, and at most the side of a smaller image.
    shifts = {"TranslateX": (0, min(32 / width, 1)), "TranslateY": (0, min(32 / height, 1))}
    bins = integers(TOP_BIN + 1, (len(images),), images, generator)
    return _any_operation(images, TRIVIAL_AUGMENT_RANGES | shifts, bins, strength, generator)


def augmix_operation(images: Tensor, strength: float, generator: Generator | None) -> Tensor:
    """Give each image one of AugMix's operations, at its usual severity of 3."""
    bounds = _bounds(tuple(AUGMIX_RANGES.values()), images.device)
    choices = operations(list(AUGMIX_RANGES), mode="bilinear", fill=0.0, strength=strength)
    chosen = integers(len(choices), (len(images),), images, generator)
    level = (0.1 + 2.9 * uniform((len(images),), images, generator)) / 10
    return apply_each(images, choices, chosen, _amounts(bounds[chosen], level, generator))


@takes_any_images
def augmix(
    images: Tensor,
    severity: int = 3,
    chains: int = 3,
    depth: int | None = None,
    alpha: float = 1.0,
    generator: Generator | None = None,
) -> Tensor:
    """Mix each image with `chains` altered copies of itself, in shares drawn with concentration `alpha`.

    `images` is float N×C×H×W in [0, 1]. A copy goes through `depth` operations (by default 1 to 3),
    each at a level from U(0.1, `severity`) out of 10.
    """
    bounds = _bounds(tuple(AUGMIX_RANGES.values()), images.device)
    choices = operations(list(AUGMIX_RANGES), mode="bilinear", fill=0.0)
    copies = images.repeat_interleave(chains, 0)
    each = (len(copies),)
    length = depth or integers(3, each, images, generator) + 1
    for position in range(depth or 3):
        chosen = (integers(len(choices), each, images, generator) + 1) * (position < length) - 1
        strength = (0.1 + (severity - 0.1) * uniform(each, images, generator)) / 10
        copies = apply_each(copies, choices, chosen, _amounts(bounds[chosen], strength, generator))
    shares = dirichlet(alpha, (len(images), chains), images, generator)
    mixed = (copies.unflatten(0, (len(images), chains)) * shares[..., None, None, None]).sum(1)
    blend = dirichlet(alpha, (len(images), 2), images, generator)[:, 0, None, None, None]
    return images.lerp(mixed.to(images.dtype), blend.to(images.dtype)).clamp_(0, 1)
