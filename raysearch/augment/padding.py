"""For batches of several shapes, where each image lies at the top left and the rest is padding."""

import torch
from torch import Tensor


def mirrored(images: Tensor, height: int, width: int) -> Tensor:
    """…×H×W brought to this size at the same scale: cut where too long, mirrored where too short."""
    for axis, wanted in ((-2, height), (-1, width)):
        length = images.shape[axis]
        there_and_back = torch.arange(wanted, device=images.device) % (2 * length)
        images = images.index_select(axis, torch.minimum(there_and_back, 2 * length - 1 - there_and_back))
    return images
