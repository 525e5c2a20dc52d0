"""Evaluating in less memory, with the same batches, the same random draws and so the same verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from raysearch.evaluation.jobs import MODELS_PER_JOB

FIRST_SPLIT = 128
TOO_SMALL = (
    "Out of GPU memory, even with one model and one image in a pass. Give each task more of a GPU with "
    "`resources.gpu`, or lower an attack's `shard`. Neither trains anything again."
)


@dataclass(frozen=True)
class Limits:
    models: int = MODELS_PER_JOB
    """On the device at once."""
    images: int | None = None
    """In one pass through a model. None for a whole batch."""

    def lowered(self, models_loaded: int) -> "Limits":
        """What to try after running out of memory: first fewer models, then smaller passes."""
        if models_loaded > 1:
            return Limits(models_loaded // 2, self.images)
        if self.images == 1:
            raise MemoryError(TOO_SMALL)
        return Limits(1, self.images // 2 if self.images else FIRST_SPLIT)


class InPasses(nn.Module):
    """A model in eval mode that takes any batch, `size` images at a time.

    For a gradient each pass is computed again, so that only one pass's activations are held.
    """

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__()
        self.model, self.size, self.training = model, size, False

    def forward(self, images: Tensor, sizes: Sequence[tuple[int, int]] | None = None) -> Any:
        if sizes is not None:  # A detector, which returns a list.
            passes = (slice(start, start + self.size) for start in range(0, len(images), self.size))
            return [found for part in passes for found in self.model(images[part], sizes[part])]
        parts = images.tensor_split(-(-len(images) // self.size))
        if len(parts) > 1 and images.requires_grad and torch.is_grad_enabled():
            return torch.cat([checkpoint(self.model, part, use_reentrant=False) for part in parts])
        return torch.cat([self.model(part) for part in parts])
