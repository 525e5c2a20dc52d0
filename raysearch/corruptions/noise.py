"""Noise corruptions, which draw independently for every pixel and channel."""

from functools import lru_cache

import torch
from torch import Tensor

from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import WHITE

QUANTILES = 2**14
GAMMA = 2.2
WHITE_ELECTRONS, READ_NOISE_ELECTRONS = 2000, 2
"""A small camera sensor: what a white pixel collects at full exposure, and the noise of reading it."""


def gaussian_noise(x: Tensor, draws: Draws, sigma: float) -> Tensor:
    return x.add_(draws.normal(0, sigma * WHITE, *x.shape))


def speckle_noise(x: Tensor, draws: Draws, sigma: float) -> Tensor:
    return x.mul_(draws.normal(1, sigma, *x.shape))


def low_light(x: Tensor, draws: Draws, exposure: float) -> Tensor:
    """The scene with this share of its light, and the shot and read noise that a sensor would add."""
    electrons = x.div_(WHITE).pow_(GAMMA).mul_(exposure * WHITE_ELECTRONS)
    electrons += draws.normal(0, 1, *x.shape) * (electrons + READ_NOISE_ELECTRONS**2).sqrt_()
    return electrons.clamp_(min=0).div_(WHITE_ELECTRONS).pow_(1 / GAMMA).mul_(WHITE)


def impulse_noise(x: Tensor, draws: Draws, share: float) -> Tensor:
    # Truncation leaves ±1 for this share of the values and 0 for the rest; clipping does the remainder.
    limit = 1 / (1 - share)
    return x.add_(draws.uniform(-limit, limit, *x.shape).int(), alpha=WHITE)


def shot_noise(x: Tensor, draws: Draws, photons: int) -> Tensor:
    """Poisson noise, white being `photons` on average.

    There are only 256 rates, so a table of quantiles replaces a rejection sampler. It is much faster, and
    its draws do not depend on the pixels.
    """
    cells = draws.integers(0, QUANTILES, *x.shape).add_(x.int(), alpha=QUANTILES)
    return x.copy_(_shot_table(photons, x.device).index_select(0, cells.flatten()).view(x.shape))


@lru_cache(maxsize=5)
def _shot_table(photons: int, device: torch.device) -> Tensor:
    """The noisy level for each clean level and quantile: uint8, 256·QUANTILES."""
    rates = torch.arange(WHITE + 1).double()[:, None] * photons / WHITE
    counts = torch.arange(photons + 1)
    at_most = torch.special.gammaincc(counts.double() + 1, rates)  # The Poisson distribution function.
    at_most[:, -1] = 1  # Any higher count is clipped to white.
    spans = (at_most * QUANTILES).round().long().diff(prepend=counts.new_zeros(WHITE + 1, 1))
    return (counts * WHITE // photons).byte().repeat(WHITE + 1).repeat_interleave(spans.flatten()).to(device)
