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
Bands = list[tuple[slice, slice, Tensor]]
"""A matrix that acts along one axis, without most of its zeros: each band's inputs, outputs and weights."""
FFT_TAPS = 130
"""A CPU filters by FFT as fast as it would apply a kernel of this many taps to the padded image."""
FFT_VALUES = 3 * 256 * 256
"""Transformed at a time on a CPU, so that they stay in its cache."""


def gaussian_weights(offsets: Tensor, sigma: float) -> Tensor:
    """Return the Gaussian weights at these offsets in pixels, normalised to sum to 1."""
    return torch.softmax(-0.5 * (offsets / sigma) ** 2, dim=0)


def gaussian(x: Tensor, sigma: float, cut: float = 4, border: Border = "edge") -> Tensor:
    """Blur with σ in pixels, cut at `cut`·σ, which may reach past the far side of the image."""
    radius = int(cut * sigma + 0.5)
    if radius == 0:
        return x
    down, across = (_blur_bands(size, sigma, radius, border, x.device) for size in x.shape[2:])
    return separable(x, down, across)


def gaussian_by_axis(x: Tensor, sigmas: tuple[float, float], cut: float, border: Border) -> Tensor:
    """As `gaussian`, with one σ down the image and another across it."""
    down, across = (
        _blur_bands(size, sigma, int(cut * sigma + 0.5), border, x.device)
        for size, sigma in zip(x.shape[2:], sigmas, strict=True)
    )
    return separable(x, down, across)


@lru_cache(maxsize=8)
def _blur_bands(size: int, sigma: float, radius: int, border: Border, device: torch.device) -> Bands:
    sources = torch.from_numpy(np.pad(np.arange(size), radius, mode=border)).unfold(0, 2 * radius + 1, 1)
    weights = gaussian_weights(torch.arange(-radius, radius + 1).double(), sigma)
    return banded(weights.new_zeros(size, size).scatter_add_(1, sources, weights.expand(size, -1)), device)


def banded(matrix: Tensor, device: torch.device) -> Bands:
    """From a matrix of outputs × inputs."""
    # CUDA may multiply float32 as TF32, whose error would move pixels across whole levels.
    dtype = torch.float64 if device.type == "cuda" else torch.float32
    # Narrow bands skip the most zeros, but a short axis is fastest whole.
    band, bands = len(matrix) if len(matrix) <= 32 else 16, []
    for start in range(0, len(matrix), band):
        used = matrix[start : start + band].any(0).nonzero().flatten().tolist()
        read, write = slice(used[0], used[-1] + 1), slice(start, min(start + band, len(matrix)))
        bands.append((read, write, matrix[write, read].to(device, dtype).contiguous()))
    return bands


def separable(x: Tensor, down: Bands, across: Bands, rounded: bool = False) -> Tensor:
    """Apply one matrix along the rows and one down the columns. If `rounded`, each gives whole levels."""
    count, channels, height, width = x.shape
    rows = x.to(down[0][2].dtype).reshape(-1, width)
    half = rows.new_empty(len(rows), across[-1][1].stop)
    for read, write, weights in across:
        torch.mm(rows[:, read], weights.T, out=half[:, write])
    # With all planes side by side, one product serves them all.
    wide = (_round(half) if rounded else half).view(count * channels, height, -1).transpose(0, 1).flatten(1)
    whole = wide.new_empty(down[-1][1].stop, wide.shape[1])
    for read, write, weights in down:
        torch.mm(weights, wide[read], out=whole[write])
    planes = (_round(whole) if rounded else whole).view(len(whole), count, channels, -1)
    return planes.permute(1, 2, 0, 3).to(x.dtype).contiguous()


def _round(x: Tensor) -> Tensor:
    """Halves go up, also those that rounding error has left a little short."""
    return x.add_(2e-3).round_()


def correlate(padded: Tensor, kernels: Tensor) -> Tensor:
    """Slide one h×w kernel, or N×1×h×w of them, over every place where it fits."""
    from scipy.fft import next_fast_len

    count, channels, *sides = padded.shape
    height, width = (side - taps + 1 for side, taps in zip(sides, kernels.shape[-2:], strict=True))
    # Multiples of 8 transform up to three times as fast as other products of small primes.
    size = [8 * next_fast_len(math.ceil(side / 8), real=True) for side in sides]
    fft_cost = FFT_TAPS * math.prod(size) * (channels + (kernels.ndim == 4) / 2) / channels
    # CUDA may convolve in TF32, so it always takes the FFT.
    if kernels.shape[-2:].numel() * height * width <= fft_cost and not padded.is_cuda:
        per_plane = kernels.expand(count, channels, -1, -1).flatten(0, 1)[:, None]
        planes = F.conv2d(padded.reshape(1, -1, *sides), per_plane, groups=len(per_plane))
        return planes.view(count, channels, height, width)

    result = padded.new_empty(count, channels, height, width)
    spectra = torch.fft.rfft2(kernels, size).conj_physical_().expand(count, 1, -1, -1)
    chunk = count if padded.is_cuda else max(FFT_VALUES // (channels * math.prod(size)), 1)
    chunks = zip(padded.split(chunk), spectra.split(chunk), result.split(chunk), strict=True)
    for images, spectrum, out in chunks:
        out.copy_(torch.fft.irfft2(torch.fft.rfft2(images, size).mul_(spectrum), size)[..., :height, :width])
    return result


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
