"""Random numbers that do not depend on where the images are."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Draws:
    """Draws on the generator's device, then moves the result to `device`."""

    generator: torch.Generator | None
    device: torch.device

    def normal(self, mean: float, deviation: float, *shape: int) -> Tensor:
        return self._empty(shape).normal_(mean, deviation, generator=self.generator).to(self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self._empty(shape).uniform_(low, high, generator=self.generator).to(self.device)

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        """int32, from `low` up to but not including `high`."""
        return self._empty(shape, torch.int32).random_(low, high, generator=self.generator).to(self.device)

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
        device = self.device if self.generator is None else self.generator.device
        return torch.empty(shape, dtype=dtype, device=device)
