"""Random numbers that do not depend on where the images are."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Draws:
    """Draws on the generator's device, then moves the result to `device`.

    Uniform numbers have 16 bits: plenty for 8-bit images, and four come of each of the generator's words.
    """

    generator: torch.Generator | None
    device: torch.device

    @property
    def origin(self) -> torch.device:
        return self.device if self.generator is None else self.generator.device

    def normal(self, mean: float, deviation: float, *shape: int) -> Tensor:
        values = torch.empty(shape, dtype=torch.float32, device=self.origin)
        return values.normal_(mean, deviation, generator=self.generator).to(self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        step = (high - low) / 2**16
        return self._bits(shape).float().mul_(step).add_((low + high + step) / 2)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """int32, from `low` up to but not including `high`."""
        return self.uniform(low, high, *shape).floor_().int()

    def _bits(self, shape: tuple[int, ...]) -> Tensor:
        count = math.prod(shape)
        words = torch.empty(math.ceil(count / 4), dtype=torch.int64, device=self.origin)
        words.random_(-(2**63), None, generator=self.generator)
        return words.to(self.device).view(torch.int16)[:count].view(shape)
