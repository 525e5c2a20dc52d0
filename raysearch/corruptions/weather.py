"""Snow, frost and fog."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import mean_zoom, streak
from raysearch.corruptions.levels import WHITE, colour, grey

# Statistics of crops from the original's photographs of frost, in grey levels.
FROST_COLOUR = (144, 165, 177)
FROST_DEVIATION_BETWEEN = 39
FROST_DEVIATION_WITHIN = 23

NEEDLE_LENGTH = 12
PIXELS_PER_NEEDLE = 10


def snow(
    x: Tensor,
    draws: Draws,
    mean: float,
    deviation: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> Tensor:
    flakes = mean_zoom(draws.normal(mean, deviation, len(x), 1, *x.shape[2:]), (zoom,))
    flakes = torch.threshold_(flakes, threshold, 0).clamp_(max=1)
    flakes = streak(flakes, radius, sigma, draws.uniform(-135, -45, len(x)))
    whitened = torch.maximum(x, 1.5 * grey(x) + 0.5 * WHITE)
    return x.lerp_(whitened, 1 - kept).add_(flakes + flakes.flip(2, 3), alpha=WHITE)


def frost(x: Tensor, draws: Draws, kept: float, added: float, roughness: float) -> Tensor:
    texture = ice(draws, len(x), x.shape[2], x.shape[3], roughness) + colour(FROST_COLOUR, x)
    return x.mul_(kept).add_(texture.clamp_(0, WHITE), alpha=added)


def ice(draws: Draws, count: int, height: int, width: int, roughness: float) -> Tensor:
    """Needles over a haze, N×1×H×W about 0, in place of the original's photographs.

    The two are mixed so that horizontal neighbours differ by `roughness` levels on average.
    """
    needles = _standardise(_needles(draws, count, height, width))
    coarse = draws.normal(0, 1, count, 1, height // 16 + 2, width // 16 + 2)
    haze = _standardise(F.interpolate(coarse, (height, width), mode="bilinear", align_corners=True))
    sharp, smooth = (layer.diff().abs_().mean((2, 3), keepdim=True) ** 2 for layer in (needles, haze))
    share = ((roughness / FROST_DEVIATION_WITHIN) ** 2 - smooth).div_(sharp - smooth).clamp_(0, 1)
    texture = needles.mul_(share.sqrt()).addcmul_(haze, (1 - share).sqrt())
    brightness = draws.uniform(-1, 1, count, 1, 1, 1) * math.sqrt(3) * FROST_DEVIATION_BETWEEN
    return texture.mul_(FROST_DEVIATION_WITHIN).add_(brightness)


def _needles(draws: Draws, count: int, height: int, width: int) -> Tensor:
    """Tapering strokes, which lie in six directions in each image, as ice crystals grow."""
    shape = (count, height * width // PIXELS_PER_NEEDLE, 1)
    angles = draws.uniform(0, math.tau, count, 1, 1) + draws.integers(0, 6, *shape) * (math.tau / 6)
    steps = torch.arange(NEEDLE_LENGTH, dtype=torch.float32, device=draws.device)
    # The canvas has a margin, so that no stroke leaves it.
    rows, columns = (
        torch.addcmul(draws.uniform(0, size, *shape) + NEEDLE_LENGTH, steps, direction).long()
        for size, direction in ((height, angles.sin()), (width, angles.cos()))
    )
    canvas = rows.new_zeros(count, 1, height + 2 * NEEDLE_LENGTH, width + 2 * NEEDLE_LENGTH)
    places = columns.add_(rows, alpha=canvas.shape[3]).flatten(1)
    taper = (NEEDLE_LENGTH - steps).long().repeat(shape[1])  # Whole numbers add up alike in any order.
    canvas.view(count, -1).scatter_add_(1, places, taper.expand(count, -1))
    return canvas[..., NEEDLE_LENGTH:-NEEDLE_LENGTH, NEEDLE_LENGTH:-NEEDLE_LENGTH].float()


def _standardise(layers: Tensor) -> Tensor:
    layers -= layers.mean((2, 3), keepdim=True)
    return layers.div_(layers.square().mean((2, 3), keepdim=True).sqrt())


def fog(x: Tensor, draws: Draws, strength: float, decay: float) -> Tensor:
    height, width = x.shape[2:]
    cloud = _diamond_square(draws, len(x), max(height, width), decay)[:, None, :height, :width]
    peak = x.amax((1, 2, 3), keepdim=True)
    return x.add_(cloud, alpha=strength * WHITE).mul_(peak / (peak + strength * WHITE))


def _diamond_square(draws: Draws, count: int, size: int, decay: float) -> Tensor:
    """Wrapping height maps in [0, 1], N×S×S, with S the first power of two that reaches `size`."""
    corners = torch.zeros(count, 1, 1, device=draws.device)
    amplitude = 1.0
    while (side := corners.shape[1]) < size:
        centres, tops, lefts = draws.uniform(-amplitude, amplitude, 3, *corners.shape)
        across, down = corners + corners.roll(-1, 2), corners + corners.roll(-1, 1)
        centres.add_(across + across.roll(-1, 1), alpha=0.25)
        tops.add_(across + centres + centres.roll(1, 1), alpha=0.25)
        lefts.add_(down + centres + centres.roll(1, 2), alpha=0.25)
        finer = corners.new_empty(count, 2 * side, 2 * side)
        finer[:, ::2, ::2], finer[:, ::2, 1::2] = corners, tops
        finer[:, 1::2, ::2], finer[:, 1::2, 1::2] = lefts, centres
        corners, amplitude = finer, amplitude / decay**2
    corners -= corners.amin((1, 2), keepdim=True)
    return corners.div_(corners.amax((1, 2), keepdim=True))
