"""A probe: a last layer that is fitted to the features of a frozen backbone."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.augment import Augmenter
from raysearch.data.split import Batches, to_float
from raysearch.errors import InputError
from raysearch.spec.identity import stream_seed
from raysearch.spec.recipe import Train
from raysearch.tasks.classification.features import SharedBackbone
from raysearch.tasks.classification.losses import Criterion, criterion_for

PENALTIES = tuple(10 ** (-step / 2) for step in range(2, 15))
"""The weights of the L2 penalty to try, strongest first, on features whose mean square norm is 1."""
USUAL_PENALTY = 1e-4
"""Where there are no validation images to choose one."""
PATIENCE = 2
"""Weaker penalties are not tried after this many that did no better."""
ROWS_AT_ONCE = 2**15

Examples = tuple[Tensor, Tensor]
"""N×D features, and their labels: N classes, or N×K shares if a step mixes them."""


def features_of(backbone: SharedBackbone, batches: Batches) -> Examples:
    return _joined([(backbone.features(to_float(images)), labels) for images, labels in batches])


def augmented_features(
    backbone: SharedBackbone, batches: Batches, augmenter: Augmenter, seed: int, view: int
) -> Examples:
    """Of one augmented copy of each image."""
    stream = stream_seed("view", seed, view)
    generator = torch.Generator(backbone.head.weight.device).manual_seed(stream)
    augmenter.reseed(stream)
    torch.manual_seed(stream)
    copies = (augmenter.labelled(images, labels, generator) for images, labels in batches)
    return _joined([(backbone.features(views[0]), labels) for views, labels in copies])


def fit_probe(head: nn.Linear, parts: list[Examples], validation: Examples | None, train: Train) -> float:
    """Fit `head` under the penalty that gives the lowest cross-entropy on `validation`. Returns its loss."""
    if any(labels.ndim > 1 for _, labels in parts):
        parts = [(features, _as_shares(labels, head.out_features)) for features, labels in parts]
    features, labels = _joined(parts)
    if not features.isfinite().all():
        raise InputError("The backbone, or the augmentation before it, returned NaN or infinity.")
    centre = features.mean(0) if head.bias is not None else torch.zeros_like(features[0])
    scale = features.sub_(centre).norm().div(math.sqrt(len(features))).clamp_min(1e-12)
    fits = _path(features.div_(scale), labels, head.out_features, head.bias is not None, criterion_for(train))
    best, worse, loss = math.inf, 0, math.nan
    for penalty, weight, bias, own_loss in fits:
        weight = weight / scale
        bias = bias - weight @ centre
        if validation is None:
            score = abs(math.log(penalty / USUAL_PENALTY))
        else:
            score = float(
                functional.cross_entropy(functional.linear(validation[0], weight, bias), validation[1])
            )
        if score < best:
            best, worse, loss = score, 0, own_loss
            head.load_state_dict({"weight": weight} | ({} if head.bias is None else {"bias": bias}))
        elif (worse := worse + 1) == PATIENCE:
            break
    return loss


def _path(
    features: Tensor, labels: Tensor, classes: int, has_bias: bool, criterion: Criterion
) -> Iterator[tuple[float, Tensor, Tensor, float]]:
    """The weight, bias and loss under each penalty. Each fit starts from the one before."""
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=has_bias)
    chunks = list(zip(features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True))

    def losses() -> Iterator[Tensor]:
        for rows, own in chunks:
            yield criterion(functional.linear(rows, weight, bias), own) * (len(own) / len(labels))

    for penalty in PENALTIES:
        learnt = [weight, bias] if has_bias else [weight]
        optimizer = torch.optim.LBFGS(learnt, max_iter=200, history_size=10, line_search_fn="strong_wolfe")

        def objective(optimizer: torch.optim.LBFGS = optimizer, penalty: float = penalty) -> float:
            optimizer.zero_grad()
            total = 0.0
            for term in itertools.chain(losses(), [weight.square().sum() * (penalty / 2)]):
                term.backward()
                total += term.item()
            return total

        optimizer.step(objective)
        yield penalty, weight.detach(), bias.detach(), sum(term.item() for term in losses())


def _as_shares(labels: Tensor, classes: int) -> Tensor:
    return labels if labels.ndim > 1 else functional.one_hot(labels, classes).float()


def _joined(parts: list[Examples]) -> Examples:
    features, labels = zip(*parts, strict=True)
    return torch.cat(features), torch.cat(labels)
