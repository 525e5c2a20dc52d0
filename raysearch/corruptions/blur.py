"""Blur corruptions. Radii and σ are in pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import correlate, gaussian, gaussian_weights, mean_zoom, streak, truncate


def gaussian_blur(x: Tensor, _: Draws, sigma: float) -> Tensor:
    return gaussian(x, sigma)


def motion_blur(x: Tensor, draws: Draws, radius: int, sigma: float) -> Tensor:
    return streak(x, radius, sigma, draws.uniform(-45, 45, len(x)))


def zoom_blur(x: Tensor, _: Draws, last: float, step: float) -> Tensor:
    zooms = [1 + index * step for index in range(round((last - 1) / step) + 1)]
    return mean_zoom(x, (1, *zooms))  # The image counts twice: as itself, and as its zoom by 1.


def defocus_blur(x: Tensor, _: Draws, radius: float, sigma: float) -> Tensor:
    kernel = _disk(radius, sigma).to(x)
    return correlate(F.pad(x, [len(kernel) // 2] * 4, "reflect"), kernel)


def _disk(radius: float, sigma: float) -> Tensor:
    # From radius 8 the original's grid leaves no margin, so that its smoothing mirrors the rim and the
    # kernel sums to a little over 1. The official images are that much brighter, and so are these.
    half = int(radius) if radius >= 8 else int(radius) + 2
    offsets = torch.arange(-half, half + 1)
    disk = (offsets[:, None] ** 2 + offsets**2 <= radius**2).double()[None]
    reach = 2 if radius > 8 else 1
    weights = gaussian_weights(torch.arange(-reach, reach + 1).double(), sigma)
    padded = F.pad(disk / disk.sum(), [reach] * 4, "reflect")
    kernel = F.conv2d(padded, weights.outer(weights)[None, None])[0]
    used = kernel.sum(0) > 1e-9  # An empty margin would only cost time.
    return kernel[used][:, used]


def glass_blur(x: Tensor, draws: Draws, sigma: float, reach: int, passes: int) -> Tensor:
    """Blur, overwrite each inner pixel with a random neighbour `passes` times, and blur again."""
    count, channels, height, width = x.shape
    inner_shape = (count, height - 2 * reach, width - 2 * reach)
    # The rows and columns from `reach + 1` to `size - reach` are overwritten, and the others stay.
    margins = (reach + 1, reach - 1, reach + 1, reach - 1)
    planes = truncate(gaussian(x, sigma)).transpose(0, 1).reshape(channels, -1)
    sources = None
    for _ in range(passes):
        down, across = draws.integers(-reach, reach, 2, *inner_shape)
        flat_offsets = across.add_(down, alpha=width)
        sources_of_pass = overwrite(F.pad(flat_offsets, margins))
        sources = sources_of_pass if sources is None else sources.index_select(0, sources_of_pass)
    assert sources is not None
    overwritten = [plane.index_select(0, sources).view(count, height, width) for plane in planes]
    return gaussian(torch.stack(overwritten, 1), sigma)


def overwrite(offsets: Tensor) -> Tensor:
    """Where each value comes from after `for i in reversed(range(n)): flat[i] = flat[i + offsets[i]]`.

    A pixel that reads a later one gets what that one has read already. Doubling the length of these links
    each round follows every chain to its end in a few steps, with no loop over pixels.
    """
    links = torch.arange(offsets.numel(), dtype=offsets.dtype, device=offsets.device)
    reads = links + offsets.flatten()
    links.clamp_(min=reads)
    while not torch.equal(further := links.index_select(0, links), links):
        links = further
    return reads.index_select(0, links)
