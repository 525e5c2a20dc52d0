"""Analyses of the frequencies that a model is sensitive to.

The Fourier heat map (Yin et al., 2019; Lopes et al., 2019) adds one grating at a time to the images. The
gradient spectrum (Lin et al., 2023) ranks the frequencies of the loss's gradient with respect to the input.
"""

import math
from contextlib import nullcontext
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.analysis.base import Finding, batches, columns, first_convolution
from raysearch.augment.rings import multiplicity, radii
from raysearch.spec.data import is_large
from raysearch.spec.final import Analyses

Frequency = tuple[int, int]
"""Cycles per image, down and across."""


def frequencies(height: int, width: int, limit: int) -> dict[Frequency, Frequency]:
    """Map each cell of the heat map to a canonical frequency. Opposite frequencies give the same grating."""
    down, across = min(limit, height // 2), min(limit, width // 2)
    return {
        (y, x): min((y % height, x % width), (-y % height, -x % width))
        for y, x in product(range(-down, down + 1), range(-across, across + 1))
    }


def grating(frequency: Frequency, height: int, width: int, device: torch.device) -> Tensor:
    """Return an H×W cosine wave of L2 norm 1."""
    down = torch.arange(height, device=device)[:, None] * (2 * math.pi * frequency[0] / height)
    across = torch.arange(width, device=device) * (2 * math.pi * frequency[1] / width)
    wave = (down + across).cos()
    return wave / wave.square().sum().sqrt()


class _LayerChangeHook:
    """A forward hook that records each image's L2 distance from the layer's output on the clean pass.

    It measures inside the hook, because the next layer may overwrite the output in place.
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


def _grating_sums(
    model: nn.Module, layer: nn.Module | None, batch: tuple[Tensor, ...], waves: list[Frequency]
) -> Tensor:
    """Sum the errors, L2 changes and relative L2 changes over one batch, giving waves×3."""
    images, labels, amplitudes = batch
    sums = images.new_zeros(len(waves), 3)
    response = _LayerChangeHook()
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
        sums += _grating_sums(model, layer, batch, waves)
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


RANKS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
"""From the strongest coefficient to the weakest."""
POINTS = 101


def _patch_side(model: nn.Module, images: Tensor) -> int | None:
    """Return a vision transformer's patch side in pixels, or None for any other model.

    Such a model has attention, and a first convolution whose stride equals its square kernel.
    """
    if not any("Attention" in type(layer).__name__ for layer in model.modules()):
        return None
    layer = first_convolution(model, images)
    if layer is None or len({*layer.kernel_size, *layer.stride}) > 1:
        return None
    return layer.stride[0] if 1 < layer.stride[0] <= min(images.shape[2:]) else None


@torch.enable_grad()
def _gradient(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Return the loss's gradient averaged over the channels, N×H×W. It is zero if the model has none."""
    images = images.detach().requires_grad_()
    # In float32, a confident model's probability rounds to 1 and its term drops out of the gradient.
    loss = functional.cross_entropy(model(images).double(), labels, reduction="sum")
    if not loss.requires_grad:
        return torch.zeros_like(images[:, 0])
    return torch.autograd.grad(loss, images, materialize_grads=True)[0].mean(1)


def _ranked_radii(gradient: Tensor, height: int, width: int) -> Tensor:
    """Return the radius of the Fourier coefficient at each of `RANKS`, as images×ranks.

    The spectrum is averaged over tiles of `height`×`width`. Images without a gradient are left out.
    """
    tiles = gradient.unfold(1, height, height).unfold(2, width, width)
    repeats = multiplicity(width, gradient.device)
    magnitude = torch.fft.rfft2(tiles).abs().mean((1, 2)).repeat_interleave(repeats, -1).flatten(1)
    radius = radii(height, width, gradient.device).repeat_interleave(repeats, -1).flatten()
    order = magnitude[magnitude.amax(1) > 0].argsort(dim=1, descending=True, stable=True)
    return radius[order[:, [round(rank * (len(radius) - 1)) for rank in RANKS]]]


def density(samples: Tensor, points: Tensor) -> Tensor:
    """A Gaussian kernel estimate at evenly spaced `points`, with Silverman's bandwidth.

    The bandwidth is at least the spacing, since the samples may all be the same.
    """
    spread = samples.std().item() if len(samples) > 1 else 0.0
    bandwidth = max(spread * (3 * len(samples) / 4) ** -0.2, (points[1] - points[0]).item())
    kernels = torch.exp(-0.5 * ((points[:, None] - samples) / bandwidth) ** 2)
    estimate: Tensor = kernels.mean(1) / (bandwidth * math.sqrt(2 * math.pi))
    return estimate


def gradient_spectrum(model: nn.Module, images: Tensor, labels: Tensor, settings: Analyses) -> Finding:
    """For six ranks of magnitude, the density across images of the radius that holds that rank."""
    patch = _patch_side(model, images)
    height, width = (patch, patch) if patch else images.shape[2:]
    if max(height, width) < 2:
        return Finding(note="Images of one pixel are too small to have a spectrum.")
    found = torch.cat(
        [_ranked_radii(_gradient(model, *batch), height, width) for batch in batches(images, labels)]
    )
    note = None
    if missing := len(images) - len(found):
        note = f"The model gives no gradient for {missing} of {len(images)} images, which are left out."
    if not len(found):
        return Finding(note=note)
    points = torch.linspace(0, math.hypot(height // 2, width // 2), POINTS, dtype=torch.float64)
    rows = (
        {"rank": rank, "radius": radius, "density": value, "patch": patch}
        for rank, samples in zip(RANKS, found.cpu().double().T, strict=True)
        for radius, value in zip(points.tolist(), density(samples, points).tolist(), strict=True)
    )
    return Finding({"gradient_spectrum": columns(rows)}, note)
