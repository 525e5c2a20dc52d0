"""Fourier heat maps (Yin et al., 2019; Lopes et al., 2019): one grating at a time is added to the images."""

import math
from contextlib import nullcontext
from itertools import product

import torch
from torch import Tensor, nn

from raysearch.analysis.batches import batches
from raysearch.analysis.finding import Finding, columns
from raysearch.analysis.first_layer import first_convolution
from raysearch.spec.data import is_large
from raysearch.spec.final import Analyses

Frequency = tuple[int, int]
"""Cycles per image, down and across."""


def frequencies(height: int, width: int, limit: int) -> dict[Frequency, Frequency]:
    """Each cell of the map, with the one frequency that stands for all that give the same grating."""
    down, across = min(limit, height // 2), min(limit, width // 2)
    return {
        (y, x): min((y % height, x % width), (-y % height, -x % width))
        for y, x in product(range(-down, down + 1), range(-across, across + 1))
    }


def grating(frequency: Frequency, height: int, width: int, device: torch.device) -> Tensor:
    """H×W: a cosine wave of L2 norm 1."""
    down = torch.arange(height, device=device)[:, None] * (2 * math.pi * frequency[0] / height)
    across = torch.arange(width, device=device) * (2 * math.pi * frequency[1] / width)
    wave = (down + across).cos()
    return wave / wave.square().sum().sqrt()


class _Response:
    """A forward hook that measures, per image, how far a layer's output is from its first one.

    It measures at once, because the next layer may overwrite the output.
    """

    def __init__(self) -> None:
        self.clean: Tensor | None = None
        self.changes: list[Tensor] = []

    def __call__(self, layer: nn.Module, inputs: object, output: Tensor) -> None:
        if self.clean is None:
            self.clean = output.clone()
        elif not self.changes:  # a layer that runs again later in the pass is no longer the first
            self.changes.append(_norms(output - self.clean))


def _norms(values: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(values, dim=(1, 2, 3))
    return norms


def _sums(
    model: nn.Module, layer: nn.Module | None, batch: tuple[Tensor, ...], waves: list[Frequency]
) -> Tensor:
    """Waves×3: the errors, L2 changes and relative L2 changes of one batch, summed over its images."""
    images, labels, amplitudes = batch
    sums = images.new_zeros(len(waves), 3)
    response = _Response()
    with nullcontext() if layer is None else layer.register_forward_hook(response):
        model(images)
        size = None if response.clean is None else _norms(response.clean).clamp(min=1e-12)
        for row, frequency in zip(sums, waves, strict=True):
            response.changes.clear()
            wave = grating(frequency, images.shape[2], images.shape[3], images.device)
            row[0] = (model(images.addcmul(amplitudes, wave).clamp_(0, 1)).argmax(1) != labels).sum()
            if size is not None:
                row[1], row[2] = response.changes[0].sum(), (response.changes[0] / size).sum()
    return sums


@torch.no_grad()
def heat_map(model: nn.Module, images: Tensor, labels: Tensor, settings: Analyses) -> Finding:
    """The error, and the change after the first convolution, under each grating."""
    count, channels, height, width = images.shape
    norm = settings.norm or (15.7 if is_large(height, width) else 4.0)  # Lopes et al.: ImageNet, CIFAR
    signs = torch.randint(2, (count, channels, 1, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    cells = frequencies(height, width, settings.max_frequency)
    waves = sorted(set(cells.values()))
    layer = first_convolution(model, images)
    sums = images.new_zeros(len(waves), 3)
    for batch in batches(images, labels, norm * signs.to(images)):
        sums += _sums(model, layer, batch, waves)
    notes = []
    if layer is None:
        sums[:, 1:] = math.nan
        notes.append("The model has no first convolution, so only its error is mapped.")
    if settings.max_frequency > min(height, width) // 2:
        notes.append(
            f"Images of {height}×{width} px are too small for {settings.max_frequency} cycles, "
            f"so the map ends at {min(height, width) // 2}."
        )
    means = dict(zip(waves, (sums.cpu().double() / count).tolist(), strict=True))
    names = ("error", "first_layer_change", "first_layer_relative_change")
    rows = (
        {"frequency_y": y, "frequency_x": x, "norm": norm} | dict(zip(names, means[wave], strict=True))
        for (y, x), wave in cells.items()
    )
    return Finding({"heat_map": columns(rows)}, " ".join(notes) or None)
