"""Networks that are good after a few epochs, after Keller Jordan's airbench (arXiv 2404.00498)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.models.classifier import Shape
from raysearch.models.residual import assemble

EIGENVALUE_FLOOR = 5e-4  # airbench's
NORM_MOMENTUM = 0.4  # airbench's: the statistics must keep up with a few hundred steps


class Whitening(nn.Conv2d):
    """A fixed first layer that decorrelates 2×2 patches. Each filter also comes with the opposite sign."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__(channels, 8 * channels, 2, stride)
        self.requires_grad_(False)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        """From standardised training images, N×C×H×W."""
        patches = functional.unfold(images, 2, stride=2).mT.flatten(0, 1).double().cpu()
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + EIGENVALUE_FLOOR).sqrt()).T
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    """Its first filters start by passing their input on unchanged."""
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def _norm(width: int) -> nn.BatchNorm2d:
    """Only its bias is trained."""
    layer = nn.BatchNorm2d(width, momentum=NORM_MOMENTUM)
    layer.weight.requires_grad_(False)
    return layer


def fast(shape: Shape, classes: int, widths: Sequence[int], halve_first: bool) -> nn.Module:
    """Whitening, a group of two convolutions for each width, and a linear head.

    `halve_first` whitens with a stride of 2, which saves three quarters of the work, on images over 16 px.
    """
    side = min(shape[1:])
    stride = 2 if halve_first and side > 16 else 1
    stem = Whitening(shape[0], stride)
    side = (side - 2) // stride + 1
    inputs = stem.out_channels
    groups = []
    for width in widths:
        pool: nn.Module = nn.Identity()
        if side >= 4:
            pool = nn.MaxPool2d(2)
            side //= 2
        first = [_conv(inputs, width), pool, _norm(width), nn.GELU()]
        groups.append(nn.Sequential(*first, _conv(width, width), _norm(width), nn.GELU()))
        inputs = width
    linear = nn.Linear(inputs, classes, bias=False)
    nn.init.normal_(linear.weight, std=1 / inputs)
    return assemble(nn.Sequential(stem, nn.GELU()), groups, [nn.AdaptiveMaxPool2d(1), nn.Flatten(), linear])
