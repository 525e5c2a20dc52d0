"""Patch Gaussian and its two parents, Gaussian noise and Cutout (Lopes et al., 2019).

`images` is float N×C×H×W in [0, 1]. Every image gets draws of its own.
"""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import integers, normal, uniform
from raysearch.errors import InputError


def box_mask(images: Tensor, top: Tensor, left: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """Bool N×1×H×W: one box per image, cut at the border. Each tensor is integer N×1×1×1."""
    rows = torch.arange(images.shape[2], device=images.device)[:, None] - top
    columns = torch.arange(images.shape[3], device=images.device) - left
    return ((rows >= 0) & (rows < height)) & ((columns >= 0) & (columns < width))


def patch_mask(
    images: Tensor, width: int, generator: Generator | None = None, *, sample_width: bool = False
) -> Tensor:
    """Bool N×1×H×W: from c − ⌊W/2⌋ up to, but not including, c + ⌈W/2⌉ about a uniform centre c."""
    if width < 1:
        raise InputError(f"width is {width}; it should be at least 1 pixel")
    each = (len(images), 1, 1, 1)
    row = integers(images.shape[2], each, images, generator)
    column = integers(images.shape[3], each, images, generator)
    side = integers(width, each, images, generator) + 1 if sample_width else width
    return box_mask(images, row - side // 2, column - side // 2, side, side)


def _add_noise(images: Tensor, sigma: float, mask: Tensor | bool, generator: Generator | None) -> Tensor:
    if not sigma >= 0:
        raise InputError(f"sigma is {sigma}; it should be at least 0")
    scale = uniform((len(images), 1, 1, 1), images, generator) * sigma * mask
    return torch.addcmul(images, normal(images.shape, images, generator), scale).clamp_(0, 1).to(images.dtype)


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
    mask = patch_mask(images, width, generator, sample_width=sample_width)
    return _add_noise(images, sigma, mask, generator)


def gaussian(images: Tensor, sigma: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Add clipped Gaussian noise, of a level drawn from U(0, `sigma`), to the whole image."""
    return _add_noise(images, sigma, True, generator)


def cutout(
    images: Tensor, width: int = 16, generator: Generator | None = None, *, mean: Sequence[float] = (0.5,)
) -> Tensor:
    """Fill one patch of side `width` with `mean`: one value, or one per channel."""
    # Filled on the device, because copying a list to a GPU would wait for it.
    colour = torch.cat([images.new_full((1, 1, 1), value) for value in mean])
    return torch.where(patch_mask(images, width, generator), colour, images)
