"""The image operations that the corruptions share: rounding, luma and linear filters.

Each takes a whole batch, N×C×H×W, of float32 grey levels from 0 to 255.
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

WHITE = 255
LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


def truncate(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Clip, and round down to whole levels. A level missed only by rounding error is kept."""
    return torch.add(x, 2e-3, out=out).clamp_(0, WHITE).floor_()


def grey(x: Tensor) -> Tensor:
    """Return the luma of N×C×H×W images, as N×1×H×W."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.chunk(3, dim=1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def colour(rgb: tuple[int, int, int], like: Tensor) -> Tensor:
    """Return an RGB colour as a 1×C×1×1 tensor, or its luma if `like` is grey."""
    pixel = torch.tensor(rgb, dtype=like.dtype, device=like.device).view(1, 3, 1, 1)
    return pixel if like.shape[1] == 3 else grey(pixel)


Border = Literal["edge", "symmetric"]
DIRECT_TAPS = 300
"""The largest kernel that a CPU applies faster directly than by FFT."""


def gaussian_weights(offsets: Tensor, sigma: float) -> Tensor:
    """Return the Gaussian weights at these offsets in pixels, normalised to sum to 1."""
    return torch.softmax(-0.5 * (offsets / sigma) ** 2, dim=0)


def gaussian(x: Tensor, sigma: float, cut: float = 4, border: Border = "edge") -> Tensor:
    """Blur with σ in pixels, cut at `cut`·σ, which may reach past the far side of the image."""
    radius = int(cut * sigma + 0.5)
    if radius == 0:
        return x
    # CUDA may multiply float32 as TF32, whose error would move pixels across whole levels.
    dtype = torch.float64 if x.is_cuda else x.dtype
    height, width = x.shape[2:]
    down, across = (_blur_bands(size, sigma, radius, border, dtype, x.device) for size in (height, width))
    rows = x.to(dtype).reshape(-1, width)
    half, blurred = torch.empty_like(rows), rows.new_empty(x.shape)
    for read, write, weights in across:
        torch.mm(rows[:, read], weights.T, out=half[:, write])
    planes = half.view(-1, height, width)
    for read, write, weights in down:
        torch.bmm(weights.expand(len(planes), -1, -1), planes[:, read], out=blurred.view_as(planes)[:, write])
    return blurred.to(x.dtype)


@lru_cache(maxsize=8)
def _blur_bands(
    size: int, sigma: float, radius: int, border: Border, dtype: torch.dtype, device: torch.device
) -> list[tuple[slice, slice, Tensor]]:
    """Return the blur of one axis as a banded matrix: each band's input slice, output slice and weights."""
    sources = torch.from_numpy(np.pad(np.arange(size), radius, mode=border)).unfold(0, 2 * radius + 1, 1)
    weights = gaussian_weights(torch.arange(-radius, radius + 1).double(), sigma)
    matrix = weights.new_zeros(size, size).scatter_add_(1, sources, weights.expand(size, -1))
    # Narrow bands skip the most zeros, but a short axis is fastest whole.
    band = size if size <= 32 else 16
    bands = []
    for start in range(0, size, band):
        read, write = slice(max(start - radius, 0), start + band + radius), slice(start, start + band)
        bands.append((read, write, matrix[write, read].to(device, dtype)))
    return bands


def correlate(padded: Tensor, kernels: Tensor) -> Tensor:
    """Slide one h×w kernel, or N×1×h×w of them, over every place where it fits."""
    count, channels, *sides = padded.shape
    # CUDA may convolve in TF32, so it always takes the FFT.
    if kernels.shape[-2:].numel() <= DIRECT_TAPS and not padded.is_cuda:
        each = kernels.expand(count, channels, -1, -1).flatten(0, 1)[:, None]
        planes = F.conv2d(padded.reshape(1, -1, *sides), each, groups=len(each))
        return planes.view(count, channels, *planes.shape[2:])

    from scipy.fft import next_fast_len

    # Multiples of 8 transform up to three times as fast as other products of small primes.
    size = [8 * next_fast_len(math.ceil(side / 8), real=True) for side in sides]
    spectrum = torch.fft.rfft2(padded, size).mul_(torch.fft.rfft2(kernels.flip(-2, -1), size))
    full: Tensor = torch.fft.irfft2(spectrum, size)
    return full[..., kernels.shape[-2] - 1 : padded.shape[2], kernels.shape[-1] - 1 : padded.shape[3]]


def streak(x: Tensor, radius: int, sigma: float, degrees: Tensor) -> Tensor:
    """ImageMagick's motion blur: a one-sided Gaussian along each image's own angle, the edge repeated."""
    reach = min(2 * radius, math.ceil(5 * sigma))  # Taps beyond 5σ add less than a thousandth of a level.
    steps = torch.arange(reach + 1, device=x.device)
    angles = degrees.deg2rad()[:, None]
    dy, dx = (steps * angles.sin()).round().long(), (steps * angles.cos()).round().long()
    left, right, up, down = torch.stack([-dx.min(), dx.max(), -dy.min(), dy.max()]).tolist()
    height, width = up + down + 1, left + right + 1
    kernels = x.new_zeros(len(x), height * width)
    kernels.scatter_add_(1, (dy + up) * width + dx + left, gaussian_weights(steps, sigma).expand(len(x), -1))
    return correlate(F.pad(x, (left, right, up, down), "replicate"), kernels.view(-1, 1, height, width))


def mean_zoom(x: Tensor, factors: tuple[float, ...]) -> Tensor:
    """Average the bilinear centre zooms by each factor.

    All images and channels are resampled alike. They form the columns of a table with one row per pixel, so
    that one weighted look-up computes every zoom.
    """
    sources, weights = _zoom_taps(x.shape[2], x.shape[3], factors, x.device)
    pixels = x.flatten(2).flatten(0, 1).T.contiguous()
    zoomed = F.embedding_bag(sources, pixels, per_sample_weights=weights, mode="sum")
    return zoomed.T.contiguous().view(x.shape)


@lru_cache(maxsize=1)
def _zoom_taps(
    height: int, width: int, factors: tuple[float, ...], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the source pixels of each output pixel, and their weights. Both are H·W × 4·zooms."""
    rows, row_weights = (taps.repeat_interleave(2, dim=1) for taps in _axis_taps(height, factors))
    columns, column_weights = (
        taps.view(width, -1, 2).repeat(1, 1, 2).flatten(1) for taps in _axis_taps(width, factors)
    )
    sources = rows[:, None] * width + columns
    weights = row_weights[:, None] / len(factors) * column_weights
    return sources.flatten(0, 1).to(device), weights.flatten(0, 1).to(device)


def _axis_taps(size: int, factors: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """Along one axis, each zoom's two neighbours and their weights: both size × 2·zooms."""
    sources, weights = [], []
    for factor in factors:
        crop = math.ceil(size / factor - 1e-9)
        enlarged = math.floor(crop * factor + 0.5 + 1e-9)
        kept = torch.arange(size).double() + (enlarged - size) // 2
        position = (size - crop) // 2 + kept * (crop - 1) / (enlarged - 1)
        sources += [position.floor(), position.ceil()]
        weights += [1 - position.frac(), position.frac()]
    return torch.stack(sources, dim=1).int(), torch.stack(weights, dim=1).float()
