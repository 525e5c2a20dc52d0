"""The baseline's augmentation: a horizontal flip, and a crop from the zero-padded image."""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from raysearch.augment.draws import chance, integers


def _padding(side: int) -> int:
    """CIFAR's 4 pixels, and less for very small images."""
    return 4 if side >= 24 else side // 8


def flip_and_crop(
    views: list[Tensor], generator: Generator | None, *, flip: bool, crop: bool
) -> list[Tensor]:
    """Flip and shift each image at random, alike in all `views` (N×C×H×W), into channels-last tensors.

    The flip, the crop and the change of layout are a single gather.
    """
    first = views[0]
    count, channels, height, width = first.shape
    down, across = (_padding(height), _padding(width)) if crop else (0, 0)
    each = (count, 1, 1, 1)
    rows = torch.arange(height, device=first.device)[:, None] + integers(2 * down + 1, each, first, generator)
    columns = torch.arange(width, device=first.device) + integers(2 * across + 1, each, first, generator)
    if flip:
        columns = torch.where(chance(0.5, first, generator), columns.flip(3), columns)
    source = (rows * (width + 2 * across) + columns).flatten(2).expand(-1, channels, -1)
    framed = [torch.empty_like(view, memory_format=torch.channels_last) for view in views]
    for view, target in zip(views, framed, strict=True):
        padded = functional.pad(view.detach(), (across, across, down, down))
        torch.gather(padded.flatten(2), 2, source, out=target.flatten(2))
    return framed
