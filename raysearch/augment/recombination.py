"""APR (Chen et al., 2021) and HybridAugment++ (Yucel et al., 2023), which combine two images' spectra."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor
from torch.nn import functional

from raysearch.augment.draws import chance, partners
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.augment.padding import mirrored
from raysearch.augment.policies import augmix_operation
from raysearch.errors import InputError

MODES = ("single", "pair", "both")
BLUR_SIGMA = 0.5  # HybridAugment++'s, for a 3×3 kernel.


def recombine(phase: Tensor, amplitude: Tensor) -> Tensor:
    """Combine the phases of one N×C×H×W batch with the amplitudes of another, without clipping.

    The Fourier transform runs over the channels too, as in APR's program.
    """
    axes, dtype = (1, 2, 3), torch.promote_types(phase.dtype, torch.float32)
    kept, given = (torch.fft.rfftn(source.to(dtype).contiguous(), dim=axes) for source in (phase, amplitude))
    # Faster than `abs`.
    old, new = ((spectrum.real.square() + spectrum.imag.square()).sqrt_() for spectrum in (kept, given))
    spectrum = torch.where(old > 0, kept * (new / old), new)
    recombined: Tensor = torch.fft.irfftn(spectrum, s=phase.shape[1:], dim=axes)
    return recombined.to(phase.dtype)


def blur(images: Tensor) -> Tensor:
    """A 3×3 Gaussian blur that repeats the border."""
    tail = math.exp(-0.5 / BLUR_SIGMA**2)
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[..., 1:-1, :].add(padded[..., :-2, :] + padded[..., 2:, :], alpha=tail)
    return rows[..., 1:-1].add(rows[..., :-2] + rows[..., 2:], alpha=tail).div_((1 + 2 * tail) ** 2)


def hybrid(phase: Tensor, amplitude: Tensor, detail: Tensor) -> Tensor:
    """Recombine the low frequencies of two batches and add the high ones of `detail`, without clipping."""
    return recombine(blur(phase), blur(amplitude)) + detail - blur(detail)


@accepts_single_and_uint8
def apr(
    images: Tensor,
    strength: float = 1.0,
    probability: float = 0.6,
    mode: str = "both",
    generator: Generator | None = None,
) -> Tensor:
    """Keep each image's Fourier phases, and take the amplitudes from a second image.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: From 0 (no change) to 1 (as published).
        probability: The chance that an image is paired with another image of the batch.
        mode: Where the second image comes from. `single` uses an altered copy of the image itself, `pair`
            another image of the batch, and `both` does one and then the other.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import apr
        >>> apr(torch.rand(8, 3, 32, 32), mode="pair").shape
        torch.Size([8, 3, 32, 32])
    """
    _check_strength_and_mode(strength, mode)
    if mode != "pair":
        images = _combine_with_itself(recombine, images, strength, generator)
    if mode != "single":
        paired = recombine(images, images[partners(images, generator)])
        images = _blend(
            images, paired, torch.where(chance(probability, images, generator), float(strength), 0.0)
        )
    return images


def padded_apr(
    images: Tensor,
    sizes: Sequence[tuple[int, int]],
    strength: float,
    probability: float,
    generator: Generator | None,
) -> Tensor:
    """Apply `apr` in `pair` mode to a padded N×C×H×W batch.

    `sizes` gives each image's height and width without its padding. Partners may differ in size.
    """
    unpadded = [images[at, None, :, :height, :width] for at, (height, width) in enumerate(sizes)]
    paired = images.clone()
    for at, other in enumerate(partners(images, generator).tolist()):
        height, width = sizes[at]
        paired[at, :, :height, :width] = recombine(unpadded[at], mirrored(unpadded[other], height, width))[0]
    return _blend(images, paired, torch.where(chance(probability, images, generator), float(strength), 0.0))


@accepts_single_and_uint8
def hybrid_augment(
    images: Tensor,
    strength: float = 1.0,
    probability: float = 0.6,
    mode: str = "both",
    generator: Generator | None = None,
) -> Tensor:
    """Apply `apr` to each image's low frequencies, and take the high frequencies from another image.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: From 0 (no change) to 1 (as published).
        probability: The chance that an image is paired with another image of the batch.
        mode: Where the second image comes from. `single` uses an altered copy of the image itself, `pair`
            another image of the batch, and `both` does one and then the other.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import hybrid_augment
        >>> hybrid_augment(torch.rand(8, 3, 32, 32), strength=0.5).shape
        torch.Size([8, 3, 32, 32])
    """
    _check_strength_and_mode(strength, mode)
    if mode != "pair":
        images = _combine_with_itself(
            lambda first, second: hybrid(first, second, second), images, strength, generator
        )
    if mode != "single":
        paired = hybrid(images, images[partners(images, generator)], images[partners(images, generator)])
        images = _blend(
            images, paired, torch.where(chance(probability, images, generator), float(strength), 0.0)
        )
    return images


def _combine_with_itself(
    combine: Callable[[Tensor, Tensor], Tensor], images: Tensor, strength: float, generator: Generator | None
) -> Tensor:
    """Alter each image. Half the time alter it again, and combine the two versions in either order."""
    once = augmix_operation(images, strength, generator)
    twice = augmix_operation(once, strength, generator)
    swap = chance(0.5, images, generator)
    combined = combine(torch.where(swap, twice, once), torch.where(swap, once, twice))
    return _blend(once, combined, chance(0.5, images, generator))


def _blend(images: Tensor, changed: Tensor, share: Tensor) -> Tensor:
    return images.lerp(changed, share.to(images.dtype)).clamp_(0, 1)


def _check_strength_and_mode(strength: float, mode: str) -> None:
    if not 0 <= strength <= 1:
        raise InputError(f"strength is {strength}; it should be from 0 to 1")
    if mode not in MODES:
        raise InputError(f"`{mode}` is not a mode; use {', '.join(MODES)}")
