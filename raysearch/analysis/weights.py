"""Analyses of a model's weights: its first filters, and the loss landscape (Li et al., 2018)."""

import copy
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.analysis.base import Finding, batches, columns, first_convolution
from raysearch.analysis.spectrum import BANDS, filtered, mean_colour, pareto_radius
from raysearch.spec.final import Analyses

MAX_FILTERS = 64


def filters(model: nn.Module, images: Tensor, labels: Tensor, settings: Analyses) -> Finding:
    """The weights of the first convolution's 64 strongest filters, by L2 norm."""
    layer = first_convolution(model, images)
    if layer is None:
        return Finding(note="The model has no first convolution, so there are no filters to show.")
    weights = layer.weight.detach()
    strongest = weights.flatten(1).norm(dim=1).argsort(descending=True, stable=True)[:MAX_FILTERS]
    places = product(strongest.tolist(), *map(range, weights.shape[1:]))
    rows = (
        {"filter": index, "channel": channel, "row": row, "column": column, "weight": weight}
        for (index, channel, row, column), weight in zip(
            places, weights[strongest].flatten().tolist(), strict=True
        )
    )
    return Finding({"filters": columns(rows)})


def direction(weight: Tensor, generator: torch.Generator) -> Tensor:
    """A random direction in which each filter is as long as that filter of `weight`."""
    draw = torch.randn(weight.shape, generator=generator).to(weight)
    lengths: Tensor = weight.flatten(1).norm(dim=1) / draw.flatten(1).norm(dim=1)
    return draw * lengths.view(-1, *[1] * (weight.ndim - 1))


@torch.no_grad()
def landscape(model: nn.Module, images: Tensor, labels: Tensor, settings: Analyses) -> Finding:
    """Mean cross-entropy from −1 to 1 along two directions. Biases and normalisation stay as they are."""
    model(images[:1])  # An exported model moves to the device on first use, which a copy cannot do.
    moved = copy.deepcopy(model)
    generator = torch.Generator().manual_seed(0)
    planes = [
        (weight, origin, direction(origin, generator), direction(origin, generator))
        for weight, origin in zip(moved.parameters(), model.parameters(), strict=True)
        if weight.ndim > 1
    ]
    if not planes:
        return Finding(note="The model has no weights to move, so it has no loss landscape.")
    half = settings.grid // 2
    points = list(product([step / half for step in range(-half, half + 1)], repeat=2))
    radius, mean = pareto_radius(images), mean_colour(images)
    bands = ("whole",) if radius is None else ("whole", *BANDS)
    sums = images.new_zeros(len(bands), len(points))
    for batch, truth in batches(images, labels):
        parts = (batch,) if radius is None else (batch, *filtered(batch, radius, mean))
        for column, (y, x) in enumerate(points):
            for weight, origin, down, across in planes:
                weight.copy_(origin).add_(down, alpha=y).add_(across, alpha=x)
            for row, part in enumerate(parts):
                sums[row, column] += functional.cross_entropy(moved(part), truth, reduction="sum")
    rows = (
        {"band": band, "radius": None if band == "whole" else radius, "y": y, "x": x, "loss": loss}
        for band, losses in zip(bands, (sums / len(images)).tolist(), strict=True)
        for (y, x), loss in zip(points, losses, strict=True)
    )
    note = "The images are too small or too flat to split at a radius, so only whole images are shown."
    return Finding({"landscape": columns(rows)}, note if radius is None else None)
