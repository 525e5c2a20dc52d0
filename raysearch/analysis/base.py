"""What the analyses build on: their result type, memory-bounded batches and a model's first convolution."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Finding:
    """The result of one analysis."""

    tables: dict[str, Columns] = field(default_factory=dict)
    """Tables of `ANALYSIS_TABLES` without the columns that name the model, as plain JSON values."""
    note: str | None = None
    """What had to be left out, and why."""


def columns(rows: Iterable[Mapping[str, Any]]) -> Columns:
    """Turn rows into columns. A number that is not finite becomes None, as JSON has none."""
    table: Columns = {}
    for row in rows:
        for name, value in row.items():
            table.setdefault(name, []).append(
                None if isinstance(value, float) and not math.isfinite(value) else value
            )
    return table


BATCH_PIXELS = 2**19
MAX_BATCH = 128
GPU_FACTOR = 4


def batch_size(images: Tensor) -> int:
    """Return a batch size that bounds memory. On a CPU it is 128 up to 64 px, and 10 at 224 px."""
    size = min(MAX_BATCH, max(1, BATCH_PIXELS // (images.shape[2] * images.shape[3])))
    return size if images.is_cpu else size * GPU_FACTOR


def batches(images: Tensor, *per_image: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split `images`, N×C×H×W, and other tensors of length N into matching batches."""
    return zip(*(tensor.split(batch_size(images)) for tensor in (images, *per_image)), strict=True)


@torch.no_grad()
def first_convolution(model: nn.Module, images: Tensor) -> nn.Conv2d | None:
    """The `nn.Conv2d` that runs first, which need not be the one that was declared first."""
    called: list[nn.Conv2d] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.append(layer)))
        model(images[:1])
    return called[0] if called else None
