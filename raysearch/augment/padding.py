"""Fit images to another size, for padded batches in which each image lies at the top left."""

import torch
from torch import Tensor


def mirrored(images: Tensor, height: int, width: int) -> Tensor:
    """Bring …×H×W images to this size without scaling, by cropping or by mirroring at the far edge."""
    for axis, wanted in ((-2, height), (-1, width)):
        length = images.shape[axis]
        there_and_back = torch.arange(wanted, device=images.device) % (2 * length)
        images = images.index_select(axis, torch.minimum(there_and_back, 2 * length - 1 - there_and_back))
    return images
