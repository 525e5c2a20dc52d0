"""Rings of the 2-D spectrum: the one definition that BaSS and the frequency analyses share.

A coefficient's ring is the floor of its distance from the zero frequency, in cycles per image.
Spectra are laid out as `torch.fft.rfft2` returns them: …×H×(W // 2 + 1).
"""

import math

import torch
from torch import Tensor


def ring_count(height: int, width: int) -> int:
    """Count the rings, from ring 0 (the image's mean) to the one that holds the spectrum's corners."""
    return math.isqrt((height // 2) ** 2 + (width // 2) ** 2) + 1


def radii(height: int, width: int, device: torch.device) -> Tensor:
    """Return each coefficient's distance from the zero frequency, as float H×(W // 2 + 1)."""
    rows = torch.arange(height, device=device)
    columns = torch.arange(width // 2 + 1, device=device)
    return (torch.minimum(rows, height - rows)[:, None] ** 2 + columns**2).sqrt()


def ring_index(height: int, width: int, device: torch.device) -> Tensor:
    """Return the ring of each coefficient, as int64 H×(W // 2 + 1)."""
    # A root that is whole must not land in the ring below, however a device rounds it.
    return (radii(height, width, device) + 1e-4).long()


def multiplicity(width: int, device: torch.device) -> Tensor:
    """Return how often each of the W // 2 + 1 columns occurs in the full spectrum: 1, or 2 if mirrored."""
    columns = torch.arange(width // 2 + 1, device=device)
    return torch.where((columns > 0) & (2 * columns < width), 2, 1)


def ring_means(values: Tensor, width: int) -> Tensor:
    """Average real `values`, …×H×(W // 2 + 1), over each ring of the full spectrum, giving …×rings."""
    if values.is_cuda and values.dtype != torch.float64:  # A GPU adds in any order, which float32 would show.
        return ring_means(values.double(), width).to(values.dtype)
    height = values.shape[-2]
    index = ring_index(height, width, values.device).flatten()
    weights = multiplicity(width, values.device).to(values.dtype).repeat(height)
    empty = values.new_zeros(ring_count(height, width))
    weighted = values.flatten(-2) * weights
    sums = empty.expand(*values.shape[:-2], -1).scatter_add(-1, index.expand_as(weighted), weighted)
    return sums / empty.index_add(0, index, weights)
