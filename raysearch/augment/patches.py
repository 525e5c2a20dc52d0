"""Patch Gaussian and its two parents, Gaussian noise and Cutout (Lopes et al., 2019).

`images` is float N×C×H×W in [0, 1]. Every image gets draws of its own.
"""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import integers, normal, uniform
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
