"""Drops of water or mud. The original shades water with OpenCV; these are the same steps, batched."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import gaussian
from raysearch.corruptions.levels import WHITE, colour, truncate

WATER, MUD = (175, 238, 238), (63, 42, 20)
FARTHEST = 20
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
    """The Euclidean distance to the nearest set pixel, up to FARTHEST."""
    across = (~mask).byte() * FARTHEST
    for step in (1, 2, 4, 8, 16):
        _relax(across, axis=3, step=step, cost=step)
    squares = across.short().square_()
    for cost in range(1, 2 * FARTHEST, 2):  # k steps cost 1 + 3 + … = k².
        _relax(squares, axis=2, step=1, cost=cost)
    return squares.float().sqrt_()


def _relax(x: Tensor, axis: int, step: int, cost: int) -> None:
    """Lower each value to that of a pixel `step` away on either side plus `cost`, in place."""
    length = max(x.shape[axis] - step, 0)
    offered = x + cost
    for into, start in ((0, -length), (-length, 0)):
        x.narrow(axis, into, length).clamp_(max=offered.narrow(axis, start, length))


def equalise(distance: Tensor) -> Tensor:
    """Spread each image's whole numbers, 0 to FARTHEST, evenly over the grey levels."""
    values = distance.flatten(1).long()
    counts = values.new_zeros(len(values), FARTHEST + 1)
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
