"""The scale that every procedure works on: float32 grey levels from 0 to 255, N×C×H×W."""

import torch
from torch import Tensor

WHITE = 255
LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


def truncate(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Clip, and round down to whole levels. A level missed only by rounding error is kept."""
    return torch.add(x, 2e-3, out=out).clamp_(0, WHITE).floor_()


def grey(x: Tensor) -> Tensor:
    """N×C×H×W → its luma, N×1×H×W."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.chunk(3, dim=1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def colour(rgb: tuple[int, int, int], like: Tensor) -> Tensor:
    """A colour as 1×C×1×1; its luma for grey images."""
    pixel = torch.tensor(rgb, dtype=like.dtype, device=like.device).view(1, 3, 1, 1)
    return pixel if like.shape[1] == 3 else grey(pixel)
