"""The baseline's augmentation: a horizontal flip, and a crop from the zero-padded image."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from raysearch.augment.draws import chance, integers


def padding(side: int) -> int:
    """Pixels of padding: CIFAR's 4, and less for very small images."""
    return 4 if side >= 24 else side // 8


def flip_and_crop(
    views: list[Tensor], generator: Generator | None, *, flip: bool, crop: bool
) -> list[Tensor]:
    """Flip and shift each image at random, alike in all `views`: N×C×H×W of any one dtype."""
    first = views[0]
    count, channels, height, width = first.shape
    if flip:
        flipped = chance(0.5, first, generator)
        views = [torch.where(flipped, view.flip(3), view) for view in views]
    if not crop:
        return views
    down, across = padding(height), padding(width)
    top = integers(2 * down + 1, (count,), first, generator)
    left = integers(2 * across + 1, (count,), first, generator)
    image = torch.arange(count, device=first.device)
    padded = [functional.pad(view, (across, across, down, down)) for view in views]
    return [view.unfold(2, height, 1).unfold(3, width, 1)[image, :, top, left] for view in padded]
