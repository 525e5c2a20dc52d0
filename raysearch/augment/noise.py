"""Augmentations that add noise to an image or erase part of it, with separate draws for each image.

Patch Gaussian, Gaussian noise and Cutout (Lopes et al., 2019), Random Erasing (Zhong et al., 2020) and
AFA, Auxiliary Fourier-basis Augmentation (Vaish et al., 2024).
"""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, integers, uniform
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.corruptions.draws import normal
from raysearch.errors import InputError


def _patch_extent(
    images: Tensor, width: int, generator: Generator | None, sample_width: bool
) -> tuple[Tensor, Tensor]:
    """Return the rows (bool N×1×H×1) and the columns (bool N×1×1×W) that each image's patch covers."""
    if width < 1:
        raise InputError(f"width is {width}; it should be at least 1 pixel")
    per_image = (len(images), 1, 1, 1)
    side = integers(width, per_image, images, generator) + 1 if sample_width else width

    def covered(length: int) -> Tensor:
        offset = torch.arange(length, device=images.device) - integers(length, per_image, images, generator)
        return (offset >= -(side // 2)) & (offset < (side + 1) // 2)

    return covered(images.shape[2]).mT, covered(images.shape[3])


@accepts_single_and_uint8
def patch_mask(
    images: Tensor, width: int, generator: Generator | None = None, *, sample_width: bool = False
) -> Tensor:
    """Return a bool N×1×H×W mask of one square patch per image.

    On each axis the patch covers [c − ⌊width/2⌋, c + ⌈width/2⌉), for a uniformly drawn centre c.
    """
    rows, columns = _patch_extent(images, width, generator, sample_width)
    return rows & columns


def _noise_level(images: Tensor, sigma: float, generator: Generator | None) -> Tensor:
    if not sigma >= 0:
        raise InputError(f"sigma is {sigma}; it should be at least 0")
    return uniform((len(images), 1, 1, 1), images, generator) * sigma


@accepts_single_and_uint8
def patch_gaussian(
    images: Tensor,
    width: int = 25,
    sigma: float = 1.0,
    generator: Generator | None = None,
    *,
    sample_width: bool = False,
) -> Tensor:
    """Add Gaussian noise inside one random square patch of each image, and clip the result.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        width: The side of the patch in pixels. The patch is centred on a random pixel, so it may overhang.
        sigma: Each image's standard deviation is drawn from U(0, `sigma`), on the [0, 1] scale.
        generator: The source of random draws. By default, torch's global generator.
        sample_width: Draw each image's side from 1 to `width`.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import patch_gaussian
        >>> patch_gaussian(torch.rand(8, 3, 32, 32), width=16, sigma=0.5).shape
        torch.Size([8, 3, 32, 32])
    """
    rows, columns = _patch_extent(images, width, generator, sample_width)
    level = _noise_level(images, sigma, generator) * rows.float() * columns.float()
    # Drawing noise is most of the work, so one tile is drawn and repeated. The tile is at least as large as
    # the patch, so no value occurs twice within a patch.
    down, across = (min(side, max(width, (side + 1) // 2)) for side in images.shape[2:])
    tile = normal((*images.shape[:2], down, across), images, generator)
    noisy = images.clone()
    for top, left in product(range(0, images.shape[2], down), range(0, images.shape[3], across)):
        part = (..., slice(top, top + down), slice(left, left + across))
        target = noisy[part]
        target.addcmul_(tile[..., : target.shape[2], : target.shape[3]], level[part])
    return noisy.clamp_(0, 1)


@accepts_single_and_uint8
def gaussian(images: Tensor, sigma: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Add Gaussian noise to the whole of each image, and clip the result.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        sigma: Each image's standard deviation is drawn from U(0, `sigma`), on the [0, 1] scale.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import gaussian
        >>> gaussian(torch.rand(8, 3, 32, 32), sigma=0.1).shape
        torch.Size([8, 3, 32, 32])
    """
    noise = normal(images.shape, images, generator).mul_(_noise_level(images, sigma, generator))
    return noise.add_(images).clamp_(0, 1).to(images.dtype)


@accepts_single_and_uint8
def cutout(
    images: Tensor, width: int = 16, generator: Generator | None = None, *, mean: Sequence[float] = (0.5,)
) -> Tensor:
    """Fill one random square patch of each image with a constant colour.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        width: The side of the patch in pixels. The patch is centred on a random pixel, so it may overhang.
        generator: The source of random draws. By default, torch's global generator.
        mean: The fill colour in [0, 1], as one value or one per channel.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import cutout
        >>> cutout(torch.rand(8, 3, 32, 32), width=8, mean=(0.49, 0.48, 0.45)).shape
        torch.Size([8, 3, 32, 32])
    """
    # Filled on the device, because copying a list to a GPU would wait for it.
    colour = torch.cat([images.new_full((1, 1, 1), value) for value in mean])
    return torch.where(patch_mask(images, width, generator), colour, images)


ATTEMPTS = 100
"""Rectangles drawn per image, as in the authors' program. The first that fits is erased."""


def _rectangles(
    images: Tensor, min_area: float, max_area: float, min_aspect: float, generator: Generator | None
) -> Tensor:
    """Return a bool N×1×H×W mask of one rectangle per image, which is empty if no attempt fits."""
    count, _, rows, columns = images.shape
    area, aspect = uniform((2, count, ATTEMPTS, 1, 1), images, generator)
    area = (min_area + (max_area - min_area) * area) * rows * columns
    aspect = min_aspect + (1 / min_aspect - min_aspect) * aspect
    height, width = (area * aspect).sqrt().round(), (area / aspect).sqrt().round()
    fits, first = ((height < rows) & (width < columns)).max(1, keepdim=True)
    height, width = torch.where(fits, height.gather(1, first), 0), width.gather(1, first)
    top, left = uniform((2, count, 1, 1, 1), images, generator)
    top, left = (top * (rows - height + 1)).floor(), (left * (columns - width + 1)).floor()
    y = torch.arange(rows, device=images.device)[:, None] - top
    x = torch.arange(columns, device=images.device) - left
    return torch.logical_and((y >= 0) & (y < height), (x >= 0) & (x < width))


@accepts_single_and_uint8
def random_erasing(
    images: Tensor,
    probability: float = 0.5,
    min_area: float = 0.02,
    max_area: float = 0.4,
    min_aspect: float = 0.3,
    width: int | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Fill one random rectangle of some images with uniform noise.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        probability: The chance that an image is changed.
        min_area: The rectangle's smallest area, as a fraction of the image.
        max_area: Its largest area, as a fraction of the image.
        min_aspect: Its aspect ratio is drawn between this and its inverse.
        width: If given, erase a square of this side in pixels instead, placed as in `cutout`.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import random_erasing
        >>> random_erasing(torch.rand(8, 3, 32, 32), probability=1.0).shape
        torch.Size([8, 3, 32, 32])
    """
    if width is None:
        mask = _rectangles(images, min_area, max_area, min_aspect, generator)
    else:
        mask = patch_mask(images, width, generator)
    noise = uniform(images.shape, images, generator).to(images.dtype)
    return torch.where(mask & chance(probability, images, generator), noise, images)


ANGLES = 448  # As in the authors' program.
MEAN_SIZE = 10 / 32
"""The average RMS of a wave. The authors' ImageNet examples draw sizes of mean 10, in units of 1/32."""


@accepts_single_and_uint8
def afa(
    images: Tensor, strength: float = 1.0, probability: float = 0.5, generator: Generator | None = None
) -> Tensor:
    """Add a plane wave of random frequency, angle and amplitude to each channel of some images.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: Scales the waves. 0 changes nothing, and 1 is as published.
        probability: The chance that an image is changed.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import afa
        >>> afa(torch.rand(8, 3, 32, 32), strength=0.5).shape
        torch.Size([8, 3, 32, 32])
    """
    if not strength >= 0:
        raise InputError(f"strength is {strength}; it should be at least 0")
    count, channels, height, width = images.shape
    side, per_channel = max(height, width), (count, channels, 1, 1)
    per_pixel = (integers(side, per_channel, images, generator) + 1) * (2 * math.pi / side)
    angle = integers(ANGLES, per_channel, images, generator) * (-math.pi / (ANGLES - 1))
    exponential = -(1 - uniform(per_channel, images, generator)).log()
    size = torch.where(chance(probability, images, generator), strength * MEAN_SIZE * exponential, 0.0)
    rows = torch.linspace(-height / 2, height / 2, height, device=images.device)[:, None]
    columns = torch.linspace(-width / 2, width / 2, width, device=images.device)
    wave = ((per_pixel * angle.cos() * columns - math.pi / 4) + per_pixel * angle.sin() * rows).sin_()
    root_mean_square = wave.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-6)
    return torch.addcmul(images, wave, size / root_mean_square).clamp_(0, 1).to(images.dtype)
