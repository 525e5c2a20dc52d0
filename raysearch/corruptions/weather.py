"""Weather corruptions: snow, frost, fog and spatter."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import WHITE, colour, gaussian, grey, mean_zoom, streak, truncate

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
    """Draw a frost texture of needles over a haze, which replaces the original's photographs.

    It is N×1×H×W, in grey levels centred on 0. The two layers are mixed so that horizontal neighbours differ
    by `roughness` levels on average.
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


WATER, MUD = (175, 238, 238), (63, 42, 20)
MAX_DISTANCE = 20
"""Distances to an edge are capped at this many pixels."""

SOBEL_ACROSS = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))
SOBEL_DOWN = ((-1, -2, -1), (0, 0, 0), (1, 2, 1))
EMBOSS = ((-2, -1, 0), (-1, 1, 1), (0, 1, 2))
BOX = ((1, 1, 1),) * 3


def spatter(
    x: Tensor,
    draws: Draws,
    mean: float,
    deviation: float,
    sigma: float,
    threshold: float,
    strength: float,
    mud: bool,
) -> Tensor:
    """Add drops of water or mud. The original shades water with OpenCV; these are the same steps, batched."""
    liquid = gaussian(draws.normal(mean, deviation, len(x), 1, *x.shape[2:]), sigma)
    liquid = torch.threshold_(liquid, threshold, 0)
    if mud:
        return x.lerp_(colour(MUD, x), torch.threshold_(gaussian(liquid.sign_(), strength), 0.8, 0))
    liquid = truncate(liquid.mul_(WHITE))
    distance = truncate(_filter(distance_to(canny(liquid, 50, 150)), BOX).div_(9))
    relief = _filter(equalise(distance), EMBOSS).clamp_(0, WHITE)
    sheen = _filter(relief, BOX).div_(9).round_().mul_(liquid)
    sheen /= sheen.amax((2, 3), keepdim=True).clamp_(min=1)
    return x.addcmul_(sheen, colour(WATER, x), value=strength)


def canny(x: Tensor, low: float, high: float) -> Tensor:
    """The edges of N×1×H×W grey levels as a mask, by the L1 gradient and with OpenCV's rule for ties."""
    dx, dy = (_filter(x, kernel, "replicate").short() for kernel in (SOBEL_ACROSS, SOBEL_DOWN))
    across, down = dx.abs(), dy.abs()
    size = across + down
    (nw, north, ne), (west, _, east), (sw, south, se) = _neighbours(size, "constant")
    flat, steep = down < across * math.tan(math.pi / 8), across < down * math.tan(math.pi / 8)
    oblique, rising = ~(flat | steep), (dx ^ dy) < 0
    ridge = (
        flat & (size > west) & (size >= east)
        | steep & (size > north) & (size >= south)
        | oblique & rising & (size > torch.maximum(ne, sw))
        | oblique & ~rising & (size > torch.maximum(nw, se))
    )
    weak, edges = ridge & (size > low), ridge & (size > high)
    while not torch.equal(grown := _dilate(edges) & weak, edges):
        edges = grown
    return edges


def _dilate(mask: Tensor) -> Tensor:
    padded = F.pad(mask.byte(), (1, 1, 1, 1))
    rows = padded[..., :-2] | padded[..., 1:-1] | padded[..., 2:]
    return (rows[..., :-2, :] | rows[..., 1:-1, :] | rows[..., 2:, :]).bool()


def distance_to(mask: Tensor) -> Tensor:
    """The Euclidean distance to the nearest set pixel, up to MAX_DISTANCE."""
    across = (~mask).byte() * MAX_DISTANCE
    for step in (1, 2, 4, 8, 16):
        _relax(across, axis=3, step=step, cost=step)
    squares = across.short().square_()
    for cost in range(1, 2 * MAX_DISTANCE, 2):  # k steps cost 1 + 3 + … = k².
        _relax(squares, axis=2, step=1, cost=cost)
    return squares.float().sqrt_()


def _relax(x: Tensor, axis: int, step: int, cost: int) -> None:
    """Lower each value to that of a pixel `step` away on either side plus `cost`, in place."""
    length = max(x.shape[axis] - step, 0)
    offered = x + cost
    for into, start in ((0, -length), (-length, 0)):
        x.narrow(axis, into, length).clamp_(max=offered.narrow(axis, start, length))


def equalise(distance: Tensor) -> Tensor:
    """Spread each image's whole numbers, 0 to MAX_DISTANCE, evenly over the grey levels."""
    values = distance.flatten(1).long()
    counts = values.new_zeros(len(values), MAX_DISTANCE + 1)
    counts.scatter_add_(1, values, values.new_ones(1).expand_as(values))
    lowest = counts.gather(1, (counts > 0).byte().argmax(1, keepdim=True))
    table = (counts.cumsum(1) - lowest) * WHITE / (values.shape[1] - lowest)
    table = table.where(lowest < values.shape[1], values[:, :1])  # A flat image stays as it is.
    return table.round_().gather(1, values).view(distance.shape)


def _filter(x: Tensor, kernel: Sequence[Sequence[int]], border: str = "reflect") -> Tensor:
    total = torch.zeros_like(x)
    for weights, row in zip(kernel, _neighbours(x, border), strict=True):
        for weight, neighbour in zip(weights, row, strict=True):
            if weight:
                total.add_(neighbour, alpha=weight)
    return total


def _neighbours(x: Tensor, border: str) -> list[list[Tensor]]:
    """The 3×3 shifted views of x."""
    height, width = x.shape[2:]
    padded = F.pad(x, (1, 1, 1, 1), border)
    return [[padded[..., i : i + height, j : j + width] for j in range(3)] for i in range(3)]
