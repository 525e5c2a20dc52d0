"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019), which mix the labels along with the images.

`images` is float N×C×H×W in [0, 1]. Given `labels`, float N×K class probabilities, each returns
`(images, labels)`; without, the images alone. `strength`, from 0 to 1, scales the other image's share.
"""

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, dirichlet, integers, partners
from raysearch.augment.inputs import takes_any_images
from raysearch.errors import InputError
from raysearch.spec.data import is_large


@takes_any_images
def mixup(
    images: Tensor,
    strength: float = 1.0,
    alpha: float | None = None,
    probability: float = 1.0,
    generator: Generator | None = None,
    *,
    labels: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """With `probability`, blend the image with another, whose share is drawn from Beta(`alpha`, `alpha`).

    By default `alpha` is the paper's: 1 for small images and 0.2 for large ones.
    """
    if alpha is None:
        alpha = 0.2 if is_large(*images.shape[2:]) else 1.0
    others = partners(images, generator)
    share = _shares(images, strength, alpha, probability, generator)
    mixed = images.lerp(images[others], share.to(images.dtype))
    return mixed if labels is None else (mixed, _mix_labels(labels, others, share))


@takes_any_images
def cutmix(
    images: Tensor,
    strength: float = 1.0,
    alpha: float = 1.0,
    probability: float | None = None,
    generator: Generator | None = None,
    *,
    labels: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """With `probability`, fill a box from another image. Its area is drawn from Beta(`alpha`, `alpha`).

    By default `probability` is the authors': 0.5 for small images and 1 for large ones.
    """
    if probability is None:
        probability = 1.0 if is_large(*images.shape[2:]) else 0.5
    others = partners(images, generator)
    side = _shares(images, strength, alpha, probability, generator).sqrt()

    def covered(length: int) -> Tensor:
        offset = torch.arange(length, device=images.device) - integers(length, side.shape, images, generator)
        extent = (side * length).round()
        return (offset >= -(extent / 2).floor()) & (offset < (extent / 2).ceil())

    box = covered(images.shape[2]).mT & covered(images.shape[3])
    mixed = torch.where(box, images[others], images)
    return mixed if labels is None else (mixed, _mix_labels(labels, others, box.float().mean((1, 2, 3))))


def _shares(
    images: Tensor, strength: float, alpha: float, probability: float, generator: Generator | None
) -> Tensor:
    """N×1×1×1: the other image's share, which is 0 for the images that are not chosen."""
    if not 0 <= strength <= 1:
        raise InputError(f"strength is {strength}; it should be from 0 to 1")
    if not alpha > 0:
        raise InputError(f"alpha is {alpha}; it should be above 0")
    beta = dirichlet(alpha, (len(images), 2), images, generator)[:, 0, None, None, None]
    return strength * beta * chance(probability, images, generator)


def _mix_labels(labels: Tensor, others: Tensor, share: Tensor) -> Tensor:
    return labels.lerp(labels[others], share.view(-1, 1).to(labels.dtype))
