"""At which frequencies the loss is most and least sensitive to the input (Lin et al., 2023)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.analysis.batches import batches
from raysearch.analysis.finding import Finding, columns
from raysearch.analysis.first_layer import first_convolution
from raysearch.augment.rings import multiplicity, radii
from raysearch.spec.final import Analyses

RANKS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
"""From the strongest coefficient to the weakest."""
POINTS = 101


def _patch_side(model: nn.Module, images: Tensor) -> int | None:
    """A vision transformer has attention, and a first convolution that cuts the image into squares."""
    if not any("Attention" in type(layer).__name__ for layer in model.modules()):
        return None
    layer = first_convolution(model, images)
    if layer is None or len({*layer.kernel_size, *layer.stride}) > 1:
        return None
    return layer.stride[0] if 1 < layer.stride[0] <= min(images.shape[2:]) else None


@torch.enable_grad()
def _gradient(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """N×H×W: the loss's gradient, averaged over the channels. Zero if the model gives none."""
    images = images.detach().requires_grad_()
    # In float32, a confident model's probability rounds to 1 and its term drops out of the gradient.
    loss = functional.cross_entropy(model(images).double(), labels, reduction="sum")
    if not loss.requires_grad:
        return torch.zeros_like(images[:, 0])
    return torch.autograd.grad(loss, images, materialize_grads=True)[0].mean(1)


def _ranked_radii(gradient: Tensor, height: int, width: int) -> Tensor:
    """Images×ranks, from tiles of `height`×`width`. Images without a gradient are left out."""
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
