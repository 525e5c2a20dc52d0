"""Augmentations that add noise to an image or erase part of it, with separate draws for each image.

Patch Gaussian, Gaussian noise and Cutout (Lopes et al., 2019), Random Erasing (Zhong et al., 2020) and
AFA, Auxiliary Fourier-basis Augmentation (Vaish et al., 2024).
"""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, integers, normal, uniform
from raysearch.augment.inputs import takes_any_images
from raysearch.errors import InputError


def _patch(
    images: Tensor, width: int, generator: Generator | None, sample_width: bool
) -> tuple[Tensor, Tensor]:
    """The rows, bool N×1×H×1, and the columns, N×1×1×W, that each image's patch covers."""
    if width < 1:
        raise InputError(f"width is {width}; it should be at least 1 pixel")
    each = (len(images), 1, 1, 1)
    side = integers(width, each, images, generator) + 1 if sample_width else width

    def covered(length: int) -> Tensor:
        offset = torch.arange(length, device=images.device) - integers(length, each, images, generator)
        return (offset >= -(side // 2)) & (offset < (side + 1) // 2)

    return covered(images.shape[2]).mT, covered(images.shape[3])


@takes_any_images
def patch_mask(
    images: Tensor, width: int, generator: Generator | None = None, *, sample_width: bool = False
) -> Tensor:
    """Bool N×1×H×W: from c − ⌊W/2⌋ up to, but not including, c + ⌈W/2⌉ about a uniform centre c."""
    rows, columns = _patch(images, width, generator, sample_width)
    return rows & columns


def _noise_level(images: Tensor, sigma: float, generator: Generator | None) -> Tensor:
    if not sigma >= 0:
        raise InputError(f"sigma is {sigma}; it should be at least 0")
    return uniform((len(images), 1, 1, 1), images, generator) * sigma


@takes_any_images
def patch_gaussian(
    images: Tensor,
    width: int = 25,
    sigma: float = 1.0,
    generator: Generator | None = None,
    *,
    sample_width: bool = False,
) -> Tensor:
    """Add clipped Gaussian noise, of a level drawn from U(0, `sigma`), inside one patch.

    `width` is the patch's side in pixels; `sample_width` draws it from 1…`width`.
    """
    rows, columns = _patch(images, width, generator, sample_width)
    level = _noise_level(images, sigma, generator) * rows.float() * columns.float()
    # A patch meets no value twice in a repeating tile that is as large as itself, so one tile of noise
    # is enough. Drawing it is most of the work.
    down, across = (min(side, max(width, (side + 1) // 2)) for side in images.shape[2:])
    tile = normal((*images.shape[:2], down, across), images, generator)
    noisy = images.clone()
    for top, left in product(range(0, images.shape[2], down), range(0, images.shape[3], across)):
        part = (..., slice(top, top + down), slice(left, left + across))
        target = noisy[part]
        target.addcmul_(tile[..., : target.shape[2], : target.shape[3]], level[part])
    return noisy.clamp_(0, 1)


@takes_any_images
def gaussian(images: Tensor, sigma: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Add clipped Gaussian noise, of a level drawn from U(0, `sigma`), to the whole image."""
    noise = normal(images.shape, images, generator).mul_(_noise_level(images, sigma, generator))
    return noise.add_(images).clamp_(0, 1).to(images.dtype)


@takes_any_images
def cutout(
    images: Tensor, width: int = 16, generator: Generator | None = None, *, mean: Sequence[float] = (0.5,)
) -> Tensor:
    """Fill one patch of side `width` with `mean`: one value, or one per channel."""
    # Filled on the device, because copying a list to a GPU would wait for it.
    colour = torch.cat([images.new_full((1, 1, 1), value) for value in mean])
    return torch.where(patch_mask(images, width, generator), colour, images)


ATTEMPTS = 100
"""Rectangles drawn per image, as in the authors' program. The first that fits is erased."""


def _rectangles(
    images: Tensor, min_area: float, max_area: float, min_aspect: float, generator: Generator | None
) -> Tensor:
    count, _, rows, columns = images.shape
    area, aspect = uniform((2, count, ATTEMPTS, 1, 1), images, generator)
    area = (min_area + (max_area - min_area) * area) * rows * columns
    aspect = min_aspect + (1 / min_aspect - min_aspect) * aspect
    height, width = (area * aspect).sqrt().round(), (area / aspect).sqrt().round()
    fits, first = ((height < rows) & (width < columns)).max(1, keepdim=True)
    height, width = height.gather(1, first) * fits, width.gather(1, first)
    top, left = uniform((2, count, 1, 1, 1), images, generator)
    top, left = (top * (rows - height + 1)).floor(), (left * (columns - width + 1)).floor()
    y = torch.arange(rows, device=images.device)[:, None] - top
    x = torch.arange(columns, device=images.device) - left
    return torch.logical_and((y >= 0) & (y < height), (x >= 0) & (x < width))


@takes_any_images
def random_erasing(
    images: Tensor,
    probability: float = 0.5,
    min_area: float = 0.02,
    max_area: float = 0.4,
    min_aspect: float = 0.3,
    width: int | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """With `probability`, fill a rectangle of the image with uniform noise.

    `images` is float N×C×H×W in [0, 1]. The areas are shares of the image, and the aspect ratio runs
    from `min_aspect` to its inverse. With `width`, the rectangle is a square placed as Cutout's is.
    """
    if width is None:
        mask = _rectangles(images, min_area, max_area, min_aspect, generator)
    else:
        mask = patch_mask(images, width, generator)
    noise = uniform(images.shape, images, generator).to(images.dtype)
    return torch.where(mask & chance(probability, images, generator), noise, images)


ANGLES = 448  # As in the authors' program.
MEAN_SIZE = 10 / 32
"""A wave's mean root mean square. The authors' ImageNet examples draw sizes of mean 10, in units of 1/32."""


@takes_any_images
def afa(
    images: Tensor, strength: float = 1.0, probability: float = 0.5, generator: Generator | None = None
) -> Tensor:
    """With `probability`, add to each channel of the image a wave of random frequency, angle and size.

    `images` is float N×C×H×W in [0, 1]. `strength` scales the waves: 1 is the authors', 0 is none.
    """
    if not strength >= 0:
        raise InputError(f"strength is {strength}; it should be at least 0")
    count, channels, height, width = images.shape
    side, each = max(height, width), (count, channels, 1, 1)
    per_pixel = (integers(side, each, images, generator) + 1) * (2 * math.pi / side)
    angle = integers(ANGLES, each, images, generator) * (-math.pi / (ANGLES - 1))
    exponential = -(1 - uniform(each, images, generator)).log()
    size = strength * MEAN_SIZE * exponential * chance(probability, images, generator)
    rows = torch.linspace(-height / 2, height / 2, height, device=images.device)[:, None]
    columns = torch.linspace(-width / 2, width / 2, width, device=images.device)
    wave = ((per_pixel * angle.cos() * columns - math.pi / 4) + per_pixel * angle.sin() * rows).sin_()
    root_mean_square = wave.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-6)
    return torch.addcmul(images, wave, size / root_mean_square).clamp_(0, 1).to(images.dtype)
