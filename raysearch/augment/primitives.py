"""PRIME (Modas et al., 2022): mixtures of chains of random warps, colour maps and filters.

The three primitives take float N×C×H×W in [0, 1] and a `strength` per image, N×1×1×1.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from raysearch.augment.draws import dirichlet, integers, random_depths, uniform
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.augment.operations import Operation, apply_each
from raysearch.corruptions.draws import normal
from raysearch.errors import InputError
from raysearch.spec.data import is_large


class PrimeLimits(NamedTuple):
    frequency: int
    """The highest frequency of a warp and of a colour map, in half waves."""
    band: int | None
    """A colour map has at most this many neighbouring frequencies."""
    variance: float
    """The largest variance of a colour map's coefficients."""


SMALL, LARGE = (
    PrimeLimits(100, None, 0.01),
    PrimeLimits(500, 20, 0.05),
)  # The authors' for CIFAR and for ImageNet.
FILTER_SIGMA = 4.0  # The authors' for both.
CPU_CHUNK = 2**20
"""Pixel values that a CPU takes through the chains at a time, which bounds the copies of large images."""


@cache
def _sines(count: int, points: int, device: torch.device) -> Tensor:
    """Return a count×points table of sin(π k a), for k = 1…count and a evenly spaced from 0 to 1."""
    frequencies = torch.arange(1, count + 1, dtype=torch.float64)[:, None]
    return (
        (math.pi * frequencies * torch.linspace(0, 1, points, dtype=torch.float64)).sin().float().to(device)
    )


@cache
def _frequency_radii(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the radius r of each frequency pair (i, j), and 1 / r. Both are count×count."""
    squares = torch.arange(1, count + 1, device=device) ** 2
    radius = (squares[:, None] + squares).sqrt()
    return radius, 1 / radius


def displacements(images: Tensor, strength: Tensor, generator: Generator | None) -> Tensor:
    """Draw how far each pixel moves across and down: float32 N×2×H×W, in pixels, and 0 on the border."""
    count, _, height, width = images.shape
    side = min(height, width)
    per_image = (count, 1, 1, 1)
    limits = LARGE if is_large(height, width) else SMALL
    max_cutoff = integers(limits.frequency - 2, per_image, images, generator) + 3  # From 3 to the limit.
    angles = uniform((2, *per_image), images, generator) * (math.pi / 2)
    cutoff_share, temperature_share = angles.sin().square()  # These follow Beta(½, ½).
    finest = max(2, min(side - 1, limits.frequency))  # Finer waves do not fit between the pixels.
    cutoff = (2 + cutoff_share * (max_cutoff - 1)).floor().clamp(max=finest)

    min_temperature = 1 / (math.pi * side**2 * cutoff.log())
    max_temperature = torch.maximum(min_temperature, 4 / (math.pi**3 * cutoff**2 * cutoff.log()))
    temperature = min_temperature.lerp(max_temperature, temperature_share)
    scale = strength.float() * side * temperature.sqrt()

    radius, inverse_radius = _frequency_radii(finest, images.device)
    is_within_cutoff = (cutoff + 0.5 - radius).ceil_().clamp_(0, 1)  # As 1 or 0.
    amplitudes = is_within_cutoff.mul_(inverse_radius).mul_(scale)
    # Each field reads one run of draws from another start, so no two share a coefficient at any frequency.
    draws = normal((finest**2 + 2 * count - 1,), images, generator).unfold(0, finest**2, 1)
    coefficients = amplitudes * draws.view(count, 2, finest, finest)
    summed_along_width = coefficients @ _sines(finest, width, images.device)
    fields: Tensor = _sines(finest, height, images.device).T @ summed_along_width
    return fields


def warp(images: Tensor, strength: Tensor, generator: Generator | None) -> Tensor:
    """Move the pixels along a smooth random field."""
    height, width = images.shape[2:]
    grid = displacements(images, strength, generator).to(images.dtype)
    columns = torch.arange(width, device=images.device) + 0.5
    rows = torch.arange(height, device=images.device)[:, None] + 0.5
    grid[:, 0].sub_(columns).mul_(-2 / width).sub_(1)
    grid[:, 1].sub_(rows).mul_(-2 / height).sub_(1)
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), "bilinear", "border", align_corners=False)


def recolour(images: Tensor, strength: Tensor, generator: Generator | None) -> Tensor:
    """Add to each value a random sum of sines of that value, looked up at the nearest of 256 levels."""
    count, channels = images.shape[:2]
    limits = LARGE if is_large(*images.shape[2:]) else SMALL
    per_image = (count, 1, 1)
    highest = integers(limits.frequency, per_image, images, generator) + 1
    frequencies = torch.arange(1, limits.frequency + 1, device=images.device)
    used = frequencies <= highest
    if limits.band:
        lowest = (uniform(per_image, images, generator) * highest).floor() + 1
        used = used & (frequencies >= lowest) & (frequencies < lowest + limits.band)
    deviation = (
        strength.float().view(per_image) * (uniform(per_image, images, generator) * limits.variance).sqrt()
    )
    coefficients = normal((count, channels, limits.frequency), images, generator) * (deviation * used)
    table = (coefficients @ _sines(limits.frequency, 256, images.device)).to(images.dtype)
    levels = (images * 255).add_(0.5).clamp_(0, 255).long().flatten(2)
    return table.gather(2, levels).view(images.shape).add_(images).clamp_(0, 1)


def refilter(images: Tensor, strength: Tensor, generator: Generator | None) -> Tensor:
    """Correlate with a 3×3 kernel: a unit impulse plus normal noise."""
    count, _, height, width = images.shape
    sigma = strength * FILTER_SIGMA * uniform((count, 1, 1, 1), images, generator)
    noise = sigma * normal((count, 1, 3, 3), images, generator)
    # The noise's sum changes the brightness, far more than the rest changes the texture. So it fades first.
    noise = noise - noise.mean((2, 3), keepdim=True) * (1 - strength.square()).clamp(min=0)
    padded = functional.pad(images, (1, 1, 1, 1))
    filtered = images.clone()
    for row in range(3):
        for column in range(3):
            shifted = padded[..., row : row + height, column : column + width]
            filtered.addcmul_(shifted, noise[..., row, column, None, None])
    return filtered.clamp_(0, 1)


@accepts_single_and_uint8
def prime(
    images: Tensor,
    strength: float = 1.0,
    chains: int = 3,
    depth: int | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Apply PRIME: blend each image with copies that went through random warps, colour maps and filters.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: Scales every primitive. 0 changes nothing, and 1 is as published.
        chains: The number of copies.
        depth: The number of primitives per copy. By default it is drawn from 1 to 3.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import prime
        >>> prime(torch.rand(8, 3, 32, 32), strength=0.25).shape
        torch.Size([8, 3, 32, 32])
    """
    if not strength >= 0:
        raise InputError(f"strength is {strength}; it should be at least 0")
    size = max(1, CPU_CHUNK // math.prod(images.shape[1:]) if images.is_cpu else len(images))
    return torch.cat([_mix_chains(part, strength, chains, depth, generator) for part in images.split(size)])


def _mix_chains(
    images: Tensor, strength: float, chains: int, depth: int | None, generator: Generator | None
) -> Tensor:
    choices: list[Operation] = [
        partial(primitive, generator=generator) for primitive in (warp, recolour, refilter)
    ]
    images = images.contiguous()
    copies = torch.cat([images] * chains)
    per_copy = (len(copies),)
    length = random_depths(depth, copies, generator)
    for position in range(depth or 3):
        chosen = integers(len(choices), per_copy, images, generator).masked_fill(position >= length, -1)
        copies = apply_each(copies, choices, chosen, images.new_full(per_copy, strength), overwrite=True)
    blend = uniform((len(images), 1, 1, 1), images, generator).to(images.dtype)
    shares = dirichlet(1.0, (len(images), chains), images, generator)
    mixed = images * (1 - blend)
    for copy, share in zip(copies.chunk(chains), shares.unbind(1), strict=True):
        mixed.addcmul_(copy, blend * share.view(-1, 1, 1, 1))
    return mixed.clamp_(0, 1)
