"""Corruptions as a training augmentation."""

import itertools
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import host_seed
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.corruptions.generate import apply_named
from raysearch.spec.corruptions import EXTRA, SEVERITIES
from raysearch.spec.values import as_list


@accepts_single_and_uint8
def corrupt(
    images: Tensor,
    names: Sequence[str] = EXTRA,
    severities: Sequence[int] = SEVERITIES,
    probability: float = 0.5,
    generator: Generator | None = None,
) -> Tensor:
    """Give images a corruption each, drawn at random.

    Args:
        images: N×C×H×W or C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        names: The corruptions to draw from, such as `fog` or the stack `motion_blur+low_light`.
        severities: The severities to draw from, each from 1 to 5.
        probability: The chance that an image is corrupted.
        generator: The source of random draws. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`.

    Example:
        >>> import torch
        >>> from raysearch.augment import corrupt
        >>> corrupt(torch.rand(8, 3, 32, 32), ["fog", "low_light"], severities=[1, 2]).shape
        torch.Size([8, 3, 32, 32])
    """
    on_host = Generator().manual_seed(host_seed(generator))  # The host must know the choices.
    cells = list(itertools.product(as_list(names), as_list(severities)))
    choices = torch.randint(len(cells), (len(images),), generator=on_host)
    is_chosen = torch.rand(len(images), generator=on_host) < probability
    result = images.clone()
    for cell in choices[is_chosen].unique().tolist():
        rows = (is_chosen & (choices == cell)).nonzero().flatten().to(images.device)
        name, severity = cells[cell]
        result[rows] = apply_named(images[rows], name, severity, on_host).to(images.dtype)
    return result
