"""The long tail of the data's spectrum, before and after BaSS (Lin et al., 2023)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from raysearch.analysis.batches import batch_size
from raysearch.analysis.finding import Finding, columns
from raysearch.augment import bass
from raysearch.augment.rings import radii, ring_count, ring_means
from raysearch.spec.final import Analyses

PARETO_SHARE = 0.8
NO_POWER = 1e-12
"""What rounding leaves in the rings of a flat image."""


def _rings(parts: Iterable[Tensor], height: int, width: int) -> pd.DataFrame:
    """The rings that hold power, without the two that BaSS leaves out: the mean and the outermost."""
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
    """The first ring by which the shares reach 80%. None for flat or tiny images."""
    rings = _rings(images.split(batch_size(images)), *images.shape[2:])
    return None if rings.empty else _pareto(rings)


def _fit(rings: pd.DataFrame, last: int) -> dict[str, Any]:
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
        "original": _rings(parts, height, width),
        "balanced": _rings((bass(part, settings.tau) for part in parts), height, width),
    }
    # Further out only the spectrum's corners are left, and they lack the power that lies on its axes.
    last = max(height, width) // 2
    if any((rings["ring"] <= last).sum() < 2 for rings in versions.values()):
        return Finding(
            note=f"These images of {height}×{width} px are too small or too flat to fit a spectrum to."
        )
    rows = ({"images": name} | row for name, rings in versions.items() for row in rings.to_dict("records"))
    fits = (
        {"images": name, "tau": settings.tau if name == "balanced" else None} | _fit(rings, last)
        for name, rings in versions.items()
    )
    return Finding({"spectrum": columns(rows), "spectrum_fit": columns(fits)})
