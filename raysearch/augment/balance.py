"""BaSS, Balance Spectrum Sampling (Lin et al., NeurIPS 2023), as its authors' program computes it."""

import math

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance
from raysearch.augment.inputs import accepts_single_and_uint8, check_images
from raysearch.augment.rings import ring_index, ring_means
from raysearch.errors import InputError

CPU_CHUNK, GPU_CHUNK = 2**17, 2**24
"""Pixel values balanced at a time by `balance_uint8`: what fits a CPU's cache, and what keeps a GPU busy."""


def _ring_weights(amplitude: Tensor, tau: float) -> Tensor:
    """Return the factor for each ring, …×rings, from the rings' mean amplitudes on the 0–255 scale.

    The factor is the ring's target share of the total amplitude divided by its present share.
    """
    ring = torch.arange(amplitude.shape[-1], device=amplitude.device)
    balanced = (amplitude > 1) & (ring > 0) & (ring < amplitude.shape[-1] - 1)
    total = (amplitude * balanced).sum(-1, keepdim=True)
    # The rings left out get a harmless amplitude, so that no gradient meets log 0.
    amplitude = torch.where(balanced, amplitude, math.e)
    # The shares of (ln a) ** (ln τ), as a softmax, which no τ can overflow.
    target = (amplitude.log().log() * math.log(tau)).masked_fill(~balanced, -1e30).softmax(-1)
    return torch.where(balanced, target * total / amplitude, 1.0)


@accepts_single_and_uint8
def bass(images: Tensor, tau: float = math.e) -> Tensor:
    """Rescale each ring of each channel's spectrum, so that high frequencies get a larger share.

    It is deterministic and differentiable.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        tau: At least 1. e is the paper's method, 1 flattens the spectrum, and larger values change less.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import bass
        >>> bass(torch.rand(8, 3, 32, 32), tau=20).shape
        torch.Size([8, 3, 32, 32])
    """
    if not 1 <= tau < math.inf:
        raise InputError(f"tau is {tau}; it should be a finite number of at least 1")
    height, width = images.shape[-2:]
    spectrum = torch.fft.rfft2(images.to(torch.promote_types(images.dtype, torch.float32)).contiguous())
    # Faster than `abs`. The addition keeps the root's gradient finite at zero.
    amplitude = (spectrum.real.square() + spectrum.imag.square() + 1e-30).sqrt()
    weights = _ring_weights(255 * ring_means(amplitude, width), tau)
    rings = ring_index(height, width, images.device).flatten()
    spectrum = spectrum * weights.gather(-1, rings.expand(*weights.shape[:-1], -1)).view(spectrum.shape)
    balanced: Tensor = torch.fft.irfft2(spectrum, s=(height, width))
    return balanced.clamp(0, 1).to(images.dtype)


@accepts_single_and_uint8
def random_bass(
    images: Tensor, tau: float = math.e, gamma: float = 0.5, generator: Generator | None = None
) -> Tensor:
    """Replace each image by its balanced version with probability `gamma`."""
    return torch.where(chance(gamma, images, generator), bass(images, tau), images)


def balance_uint8(images: Tensor, tau: float) -> Tensor:
    """Apply `bass` to uint8 N×C×H×W images in bounded memory, and truncate to uint8 as the authors do.

    It works in float64, so that an image gets the same grey levels whichever batch it is in.
    """
    check_images(images, "balance_uint8")
    if images.dtype != torch.uint8:
        raise InputError(f"balance_uint8 takes uint8 images, and got {images.dtype}; `bass` takes floats")
    if images.ndim == 3:
        return balance_uint8(images[None], tau)[0]
    balanced = torch.empty_like(images)
    size = max(1, (CPU_CHUNK if images.is_cpu else GPU_CHUNK) // math.prod(images.shape[1:]))
    for source, target in zip(images.split(size), balanced.split(size), strict=True):
        # The small addition keeps a level that BaSS left whole from being truncated to the one below.
        target.copy_(bass(source.double() / 255, tau) * 255 + 1e-6)
    return balanced
