"""Random draws, made on the generator's device and handed over on the images'."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Generator, Tensor


def _source(like: Tensor, generator: Generator | None) -> torch.device:
    return like.device if generator is None else generator.device


def uniform(shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Float32 draws from U[0, 1)."""
    return torch.rand(shape, generator=generator, device=_source(like, generator)).to(like.device)


def integers(high: int, shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Int64 draws from 0…high − 1."""
    return torch.randint(high, shape, generator=generator, device=_source(like, generator)).to(like.device)


def chance(probability: float, images: Tensor, generator: Generator | None) -> Tensor:
    """Bool N×1×1×1: which images are chosen."""
    return uniform((len(images), 1, 1, 1), images, generator) < probability


def partners(images: Tensor, generator: Generator | None) -> Tensor:
    """Int64 N: for each image, the position of another. Only an image that is alone gets itself."""
    count = len(images)
    ahead = integers(max(count - 1, 1), (count,), images, generator) + 1
    return (torch.arange(count, device=images.device) + ahead) % count


def host_seed(generator: Generator | None) -> int:
    """A 63-bit seed for other code's generators. Reading a draw would wait for a GPU; its state does not."""
    generator = generator or torch.default_generator
    torch.rand(1, generator=generator, device=generator.device)
    return int.from_bytes(hashlib.sha256(generator.get_state().numpy().tobytes()).digest()[:8]) >> 1


@cache
def _normal_quantiles() -> Tensor:
    return torch.erfinv((torch.arange(-(2**15), 2**15, dtype=torch.float64) + 0.5) / 2**15).float() * 2**0.5


def normal(shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Float32 draws from N(0, 1).

    A CPU's generator is slow, so there each 64 random bits pick four of the distribution's 65,536
    quantiles, which reach to ±4.3.
    """
    source = _source(like, generator)
    if source.type != "cpu":
        return torch.randn(shape, generator=generator, device=source).to(like.device)
    count = math.prod(shape)
    bits = torch.empty(count // 4 + 1, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    return (
        _normal_quantiles()
        .index_select(0, bits.view(torch.uint16)[:count].int())
        .view(*shape)
        .to(like.device)
    )


def dirichlet(alpha: float, shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Shares that add up to 1 along the last axis, from the symmetric Dirichlet distribution."""
    concentration = torch.full(shape, float(alpha), device=_source(like, generator))
    # `torch.distributions.Dirichlet` calls this too, but takes no generator.
    return torch._sample_dirichlet(concentration, generator).to(like.device)
