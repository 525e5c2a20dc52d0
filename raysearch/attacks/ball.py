"""The threat model: the set of images that an attacker may choose from."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from raysearch.errors import InputError
from raysearch.spec.recipe import within_pixel_range


@dataclass(frozen=True)
class Ball:
    """The images in [0, 1] within `eps` of a clean one, under `norm`. All tensors are N×C×H×W."""

    norm: str
    eps: float

    def __post_init__(self) -> None:
        if self.norm not in ("Linf", "L2"):
            raise InputError(f"norm should be Linf or L2, not {self.norm!r}")
        if not 0 < self.eps < math.inf:
            raise InputError(f"eps should be a positive number such as 8/255, not {self.eps}")
        if self.norm == "Linf":
            try:
                within_pixel_range(self.eps)
            except ValueError as error:
                raise InputError(str(error)) from None

    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """Draw a random start: uniform under L∞, and a uniform direction at a uniform distance under L2."""
        where = generator.device
        if self.norm == "Linf":
            offset = 2 * torch.rand(clean.shape, generator=generator, device=where) - 1
        else:
            direction = _unit(torch.randn(clean.shape, generator=generator, device=where))
            offset = direction * torch.rand(len(clean), 1, 1, 1, generator=generator, device=where)
        return (clean + self.eps * offset.to(clean.device)).clamp_(0, 1)

    def ascend(self, clean: Tensor, images: Tensor, gradient: Tensor, size: float) -> Tensor:
        """Take the steepest step of length `size` from `images`, and return to the ball around `clean`."""
        gradient = gradient.nan_to_num()
        if self.norm == "Linf":
            offset = (images + size * gradient.sign() - clean).clamp_(-self.eps, self.eps)
        else:
            offset = (images + size * _unit(gradient) - clean).renorm(2, 0, self.eps)
        return (clean + offset).clamp_(0, 1)

    def contains(self, clean: Tensor, images: Tensor) -> Tensor:
        """Return whether each image is in the ball, allowing for float32 rounding. NaN is outside."""
        order, slack = (math.inf, 1e-6) if self.norm == "Linf" else (2, 1e-5 * (1 + self.eps))
        distance: Tensor = torch.linalg.vector_norm((images - clean).flatten(1).double(), order, dim=1)
        return (distance <= self.eps + slack) & ((images >= 0) & (images <= 1)).flatten(1).all(dim=1)


def _unit(vectors: Tensor) -> Tensor:
    # A confident model's gradients are so small that their squares would underflow: scale them up first.
    scaled = vectors / vectors.abs().amax(dim=(1, 2, 3), keepdim=True).clamp_min(1e-37)
    return scaled / scaled.square().sum(dim=(1, 2, 3), keepdim=True).sqrt().clamp_min(1e-12)
