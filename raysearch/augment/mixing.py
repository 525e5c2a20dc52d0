"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019), which mix the labels along with the images."""

import torch
from torch import Generator, Tensor

from raysearch.augment.draws import chance, dirichlet, integers, partners
from raysearch.augment.inputs import accepts_single_and_uint8
from raysearch.errors import InputError
from raysearch.spec.data import is_large


@accepts_single_and_uint8
def mixup(
    images: Tensor,
    strength: float = 1.0,
    alpha: float | None = None,
    probability: float = 1.0,
    generator: Generator | None = None,
    *,
    labels: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Blend each image with another image of the batch.

    Args:
        images: N×C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: Scales the other image's share, from 0 to 1.
        alpha: That share is drawn from Beta(`alpha`, `alpha`). By default it is the paper's: 1 for images up
            to 64 px, and 0.2 for larger ones.
        probability: The chance that an image is changed.
        generator: The source of random draws. By default, torch's global generator.
        labels: Float N×K class probabilities, to be mixed in the same proportions.

    Returns:
        New images with the shape, dtype and device of `images`, or `(images, labels)` if `labels` is given.

    Example:
        >>> import torch
        >>> from raysearch.augment import mixup
        >>> images, labels = mixup(torch.rand(4, 3, 32, 32), labels=torch.eye(4))
        >>> labels.sum(dim=1)
        tensor([1., 1., 1., 1.])
    """
    if alpha is None:
        alpha = 0.2 if is_large(*images.shape[2:]) else 1.0
    others = partners(images, generator)
    share = _shares(images, strength, alpha, probability, generator)
    mixed = images.lerp(images[others], share.to(images.dtype))
    return mixed if labels is None else (mixed, _mix_labels(labels, others, share))


@accepts_single_and_uint8
def cutmix(
    images: Tensor,
    strength: float = 1.0,
    alpha: float = 1.0,
    probability: float | None = None,
    generator: Generator | None = None,
    *,
    labels: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Fill a random box of each image from another image of the batch.

    Args:
        images: N×C×H×W, as floats in [0, 1] or as uint8. It is not changed.
        strength: Scales the box's area, from 0 to 1.
        alpha: The box's share of the image is drawn from Beta(`alpha`, `alpha`).
        probability: The chance that an image is changed. By default it is the authors': 0.5 for images up to
            64 px, and 1 for larger ones.
        generator: The source of random draws. By default, torch's global generator.
        labels: Float N×K class probabilities, to be mixed in the same proportions.

    Returns:
        New images with the shape, dtype and device of `images`, or `(images, labels)` if `labels` is given.

    Example:
        >>> import torch
        >>> from raysearch.augment import cutmix
        >>> images, labels = cutmix(torch.rand(4, 3, 32, 32), labels=torch.eye(4))
        >>> labels.sum(dim=1)
        tensor([1., 1., 1., 1.])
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
    """Draw the other image's share, N×1×1×1 in [0, 1]. It is 0 for images that are not chosen."""
    if not 0 <= strength <= 1:
        raise InputError(f"strength is {strength}; it should be from 0 to 1")
    if not alpha > 0:
        raise InputError(f"alpha is {alpha}; it should be above 0")
    beta = dirichlet(alpha, (len(images), 2), images, generator)[:, 0, None, None, None]
    return torch.where(chance(probability, images, generator), strength * beta, 0.0)


def _mix_labels(labels: Tensor, others: Tensor, share: Tensor) -> Tensor:
    return labels.lerp(labels[others], share.view(-1, 1).to(labels.dtype))
