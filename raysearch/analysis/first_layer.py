"""A model's first convolution, and its filters."""

from contextlib import ExitStack
from itertools import product

import torch
from torch import Tensor, nn

from raysearch.analysis.finding import Finding, columns
from raysearch.spec.final import Analyses

MAX_FILTERS = 64


@torch.no_grad()
def first_convolution(model: nn.Module, images: Tensor) -> nn.Conv2d | None:
    """The `nn.Conv2d` that runs first, which need not be the one that was declared first."""
    called: list[nn.Conv2d] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.append(layer)))
        model(images[:1])
    return called[0] if called else None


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
