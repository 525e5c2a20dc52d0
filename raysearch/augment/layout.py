"""From a plane for each colour, as images are stored, to channels-last, as networks take them."""

import numpy as np
import torch
from torch import Tensor


def has_colour_planes(images: Tensor) -> bool:
    """Whether these are the images that `interleaved` takes: contiguous uint8 N×3×H×W on a CPU."""
    return images.is_cpu and images.dtype == torch.uint8 and images.shape[1] == 3 and images.is_contiguous()


def interleaved(images: Tensor, mirrored: list[bool] | None = None) -> Tensor:
    """A channels-last copy, in which the images that are marked in `mirrored` are flipped horizontally.

    Copying plane by plane is more than twice as fast as torch's own way.
    """
    result = torch.empty_like(images, memory_format=torch.channels_last)
    source = images.numpy()
    if mirrored:
        source = source.copy()
        for number in np.flatnonzero(mirrored):
            source[number] = images[number].flip(2).numpy()
    target = result.numpy()
    for channel in range(3):
        target[:, channel] = source[:, channel]
    return result
