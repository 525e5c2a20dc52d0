"""Analyses that divide the images' spectrum into rings.

`spectrum` measures the power in each ring before and after BaSS (Lin et al., 2023). `band_accuracy` scores
a model on the rings inside and outside a radius (Lopes et al., 2019).
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from raysearch.analysis.base import Finding, batch_size, batches, columns
from raysearch.augment import bass
from raysearch.augment.rings import radii, ring_count, ring_index, ring_means
from raysearch.spec.final import Analyses

PARETO_SHARE = 0.8
NO_POWER = 1e-12
"""What rounding leaves in the rings of a flat image."""


def _ring_powers(parts: Iterable[Tensor], height: int, width: int) -> pd.DataFrame:
    """Tabulate the rings that hold power, except ring 0 and the outermost, which BaSS leaves alone."""
    powers = [ring_means(torch.fft.rfft2(part, norm="ortho").abs().square(), width) for part in parts]
    rings = pd.DataFrame(
        {
            "ring": range(ring_count(height, width)),
            # A ring's coefficients lie beyond its number, and a fit against that number would be too flat.
            "radius": ring_means(radii(height, width, torch.device("cpu")).double(), width).numpy(),
            "power": torch.cat(powers).cpu().double().mean((0, 1)).numpy(),
        }
    ).iloc[1:-1]
    rings = rings[rings["power"] > NO_POWER]
    share = rings["power"] / rings["power"].sum()
    return rings.assign(share=share, entropy=-share * np.log(share))


def _pareto(rings: pd.DataFrame) -> int:
    return int(rings["ring"][rings["share"].cumsum() >= PARETO_SHARE].iloc[0])


def pareto_radius(images: Tensor) -> int | None:
    """Return the first ring at which the cumulative share of power reaches 80%, or None if there is none."""
    rings = _ring_powers(images.split(batch_size(images)), *images.shape[2:])
    return None if rings.empty else _pareto(rings)


def _fit_power_law(rings: pd.DataFrame, last: int) -> dict[str, Any]:
    """Least squares for share = scale × radius^(−α), on logarithmic axes, over the rings up to `last`."""
    fitted = rings[rings["ring"] <= last]
    slope, intercept = np.polyfit(np.log(fitted["radius"]), np.log(fitted["share"]), 1)
    fit = {"scale": float(np.exp(intercept)), "alpha": float(-slope)}
    return fit | {"entropy": float(rings["entropy"].sum()), "pareto_radius": _pareto(rings)}


@torch.no_grad()
def spectrum(images: Tensor, settings: Analyses) -> Finding:
    """Each ring's mean power, share and entropy, with a power law and the Pareto radius."""
    height, width = images.shape[2:]
    parts = images.split(batch_size(images))
    versions = {
        "original": _ring_powers(parts, height, width),
        "balanced": _ring_powers((bass(part, settings.tau) for part in parts), height, width),
    }
    # Further out only the spectrum's corners are left, and they lack the power that lies on its axes.
    last = max(height, width) // 2
    if any((rings["ring"] <= last).sum() < 2 for rings in versions.values()):
        return Finding(
            note=f"These images of {height}×{width} px are too small or too flat to fit a spectrum to."
        )
    rows = ({"images": name} | row for name, rings in versions.items() for row in rings.to_dict("records"))
    fits = (
        {"images": name, "tau": settings.tau if name == "balanced" else None} | _fit_power_law(rings, last)
        for name, rings in versions.items()
    )
    return Finding({"spectrum": columns(rows), "spectrum_fit": columns(fits)})


BANDS = ("low", "high")
MAX_RADII = 24


def split(images: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Split images into the rings up to and including `radius`, and the rest. The parts sum to `images`."""
    height, width = images.shape[-2:]
    inside = ring_index(height, width, images.device) <= radius
    low = torch.fft.irfft2(torch.fft.rfft2(images) * inside, s=(height, width))
    return low, images - low


def filtered(images: Tensor, radius: int, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Return the low-pass and high-pass images in [0, 1], with the colour `mean` added to the latter."""
    low, high = split(images, radius)
    return low.clamp(0, 1), (high + mean).clamp(0, 1)


def mean_colour(images: Tensor) -> Tensor:
    """Return the mean of each channel over N×C×H×W images, as C×1×1."""
    return images.mean((0, 2, 3))[:, None, None]


def filter_radii(height: int, width: int) -> list[int]:
    """Return the radii to filter at: every ring of a small image, or 24 that are denser at the low end."""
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
