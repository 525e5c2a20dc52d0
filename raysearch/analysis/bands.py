"""The low and high frequencies of an image, and a model's accuracy on each (Lopes et al., 2019)."""

import torch
from torch import Tensor, nn

from raysearch.analysis.batches import batches
from raysearch.analysis.finding import Finding, columns
from raysearch.augment.rings import ring_count, ring_index
from raysearch.spec.final import Analyses

BANDS = ("low", "high")
MAX_RADII = 24


def split(images: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """The rings up to and including `radius`, and the rest. The two parts add up to `images`."""
    height, width = images.shape[-2:]
    inside = ring_index(height, width, images.device) <= radius
    low = torch.fft.irfft2(torch.fft.rfft2(images) * inside, s=(height, width))
    return low, images - low


def filtered(images: Tensor, radius: int, mean: Tensor) -> tuple[Tensor, Tensor]:
    """The two parts as images in [0, 1]. The high part, which has no colour, lies on `mean`, C×1×1."""
    low, high = split(images, radius)
    return low.clamp(0, 1), (high + mean).clamp(0, 1)


def mean_colour(images: Tensor) -> Tensor:
    """C×1×1."""
    return images.mean((0, 2, 3))[:, None, None]


def filter_radii(height: int, width: int) -> list[int]:
    """Every ring of a small image. For a large one 24 radii, closer together at the low end."""
    last = ring_count(height, width) - 1
    steps = min(last, MAX_RADII - 1)
    return [0, *(step + round((last - steps) * (step / steps) ** 2) for step in range(1, steps + 1))]


@torch.no_grad()
def band_accuracy(model: nn.Module, images: Tensor, labels: Tensor, settings: Analyses) -> Finding:
    """Accuracy after a low-pass and after a high-pass filter, against the filter's radius."""
    total, _, height, width = images.shape
    radii = filter_radii(height, width)
    if len(radii) < 3:
        return Finding(note=f"Images of {height}×{width} px are too small to filter at a radius of 1.")
    mean = mean_colour(images)
    counts = labels.new_zeros(len(BANDS), len(radii))
    for batch, truth in batches(images, labels):
        for column, radius in enumerate(radii):
            for row, part in enumerate(filtered(batch, radius, mean)):
                counts[row, column] += (model(part).argmax(1) == truth).sum()
    rows = (
        {"band": band, "radius": radius, "correct": correct, "total": total, "accuracy": correct / total}
        for band, band_counts in zip(BANDS, counts.tolist(), strict=True)
        for radius, correct in zip(radii, band_counts, strict=True)
    )
    return Finding({"band_accuracy": columns(rows)})
