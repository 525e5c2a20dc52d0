"""Corruptions as a training augmentation."""

import itertools
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import host_seed
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.corruptions.generate import apply_named
from raysearch.spec.corruptions import EXTRA, SEVERITIES


@accepts_single_and_uint8
def random_corruption(
    images: Tensor,
    names: Sequence[str] = EXTRA,
    severities: Sequence[int] = SEVERITIES,
    probability: float = 0.5,
    generator: Generator | None = None,
) -> Tensor:
    """Give each image, with this `probability`, one of the `names` at one of the `severities`."""
    on_host = Generator().manual_seed(host_seed(generator))  # The host must know the choices.
    cells = list(itertools.product(names, severities))
    choices = torch.randint(len(cells), (len(images),), generator=on_host)
    is_chosen = torch.rand(len(images), generator=on_host) < probability
    result = images.clone()
    for cell in choices[is_chosen].unique().tolist():
        rows = (is_chosen & (choices == cell)).nonzero().flatten().to(images.device)
        name, severity = cells[cell]
        result[rows] = apply_named(images[rows], name, severity, on_host).to(images.dtype)
    return result
