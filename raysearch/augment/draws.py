"""Random draws that are made on the generator's device and returned on the device of the images."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Generator, Tensor


def _draw_device(like: Tensor, generator: Generator | None) -> torch.device:
    return like.device if generator is None else generator.device


def uniform(shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Draw float32 values from U[0, 1), on the device of `like`."""
    return torch.rand(shape, generator=generator, device=_draw_device(like, generator)).to(like.device)


def integers(high: int, shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Draw int64 values from 0 to `high` − 1, on the device of `like`."""
    return torch.randint(high, shape, generator=generator, device=_draw_device(like, generator)).to(
        like.device
    )


def chance(probability: float, images: Tensor, generator: Generator | None) -> Tensor:
    """Choose each image with this probability, and return a bool N×1×1×1 mask."""
    return uniform((len(images), 1, 1, 1), images, generator) < probability


def partners(images: Tensor, generator: Generator | None) -> Tensor:
    """Draw the index of another image for each image, as int64 N. A lone image gets its own index."""
    count = len(images)
    ahead = integers(max(count - 1, 1), (count,), images, generator) + 1
    return (torch.arange(count, device=images.device) + ahead) % count


def random_depths(depth: int | None, images: Tensor, generator: Generator | None) -> Tensor:
    """Return each image's number of operations, int64 N: `depth` if it is given, else a draw from 1 to 3."""
    if depth:
        return torch.full((len(images),), depth, device=images.device)
    return integers(3, (len(images),), images, generator) + 1


def host_seed(generator: Generator | None) -> int:
    """Advance the generator, and return a 63-bit seed for other libraries' generators.

    The seed is a hash of the generator's state, because reading a drawn value would wait for the GPU.
    """
    generator = generator or torch.default_generator
    torch.rand(1, generator=generator, device=generator.device)
    return int.from_bytes(hashlib.sha256(generator.get_state().numpy().tobytes()).digest()[:8]) >> 1


def dirichlet(alpha: float, shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Draw weights that sum to 1 along the last axis, from the symmetric Dirichlet distribution."""
    concentration = torch.full(shape, float(alpha), device=_draw_device(like, generator))
    # `torch.distributions.Dirichlet` calls this too, but takes no generator.
    return torch._sample_dirichlet(concentration, generator).to(like.device)
