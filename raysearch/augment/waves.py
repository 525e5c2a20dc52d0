"""AFA, Auxiliary Fourier-basis Augmentation (Vaish et al., 2024): a plane wave added to each channel."""

import math

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, integers, uniform
from raysearch.augment.inputs import takes_any_images
from raysearch.errors import InputError

ANGLES = 448  # As in the authors' program.
MEAN_SIZE = 10 / 32
"""A wave's mean root mean square. The authors' ImageNet examples draw sizes of mean 10, in units of 1/32."""


@takes_any_images
def afa(
    images: Tensor, strength: float = 1.0, probability: float = 0.5, generator: Generator | None = None
) -> Tensor:
    """With `probability`, add to each channel of the image a wave of random frequency, angle and size.

    `images` is float N×C×H×W in [0, 1]. `strength` scales the waves: 1 is the authors', 0 is none.
    """
    if not strength >= 0:
        raise InputError(f"strength is {strength}; it should be at least 0")
    count, channels, height, width = images.shape
    side, each = max(height, width), (count, channels, 1, 1)
    per_pixel = (integers(side, each, images, generator) + 1) * (2 * math.pi / side)
    angle = integers(ANGLES, each, images, generator) * (-math.pi / (ANGLES - 1))
    exponential = -(1 - uniform(each, images, generator)).log()
    size = strength * MEAN_SIZE * exponential * chance(probability, images, generator)
    rows = torch.linspace(-height / 2, height / 2, height, device=images.device)[:, None]
    columns = torch.linspace(-width / 2, width / 2, width, device=images.device)
    wave = ((per_pixel * angle.cos() * columns - math.pi / 4) + per_pixel * angle.sin() * rows).sin_()
    root_mean_square = wave.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-6)
    return torch.addcmul(images, wave, size / root_mean_square).clamp_(0, 1).to(images.dtype)
