"""Random Erasing (Zhong et al., 2020)."""

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, uniform
from raysearch.augment.inputs import takes_any_images
from raysearch.augment.patches import patch_mask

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
