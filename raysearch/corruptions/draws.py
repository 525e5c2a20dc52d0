"""Random numbers that do not depend on where the images are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Generator, Tensor

from raysearch.hardware import send


@cache
def _normal_quantiles(device: torch.device) -> Tensor:
    shares = (torch.arange(-(2**15), 2**15, dtype=torch.float64) + 0.5) / 2**15
    return send(torch.erfinv(shares).float() * 2**0.5, device)


def normal(shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Draw float32 values from N(0, 1), on the device of `like`.

    torch's CPU sampler is slow, so on a CPU each 16 random bits index a table of 65,536 normal quantiles,
    which reach to ±4.3.
    """
    source = like.device if generator is None else generator.device
    if source.type != "cpu":
        return torch.randn(shape, generator=generator, device=source).to(like.device)
    count = math.prod(shape)
    bits = torch.empty(count // 4 + 1, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    cells = send(bits, like.device).view(torch.uint16)[:count].int()
    return _normal_quantiles(like.device).index_select(0, cells).view(*shape)


@dataclass(frozen=True)
class Draws:
    """Draws on the generator's device, then moves the result to `device`.

    Each number is made from 16 bits: plenty for 8-bit images, and several times as fast to draw. A GPU's
    normal numbers are the exception, and are torch's own.
    """

    generator: torch.Generator | None
    device: torch.device

    @property
    def draw_device(self) -> torch.device:
        return self.device if self.generator is None else self.generator.device

    def normal(self, mean: float, deviation: float, *shape: int) -> Tensor:
        return normal(shape, torch.empty(0, device=self.device), self.generator).mul_(deviation).add_(mean)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        step = (high - low) / 2**16
        return self._bits(shape).float().mul_(step).add_((low + high + step) / 2)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """int32, from `low` up to but not including `high`."""
        span = high - low  # At most 2**14, so that the sums below fit.
        return self._bits(shape).int().mul_(span).add_(span << 15).bitwise_right_shift_(16).add_(low)

    def _bits(self, shape: tuple[int, ...]) -> Tensor:
        count = math.prod(shape)
        words = torch.empty(math.ceil(count / 4), dtype=torch.int64, device=self.draw_device)
        words.random_(-(2**63), None, generator=self.generator)
        return send(words, self.device).view(torch.int16)[:count].view(shape)
