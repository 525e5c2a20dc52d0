"""The loss of one batch: `train.loss`, the adversarial objectives, the consistency term and the feature loss.

Nothing here waits for the device. Losses are computed in float32, whatever the precision of the logits.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysearch.attacks.ball import Ball
from raysearch.attacks.modes import eval_mode
from raysearch.augment import patch_mask
from raysearch.errors import InputError
from raysearch.models import Classifier
from raysearch.spec.code import resolve
from raysearch.spec.recipe import Adversarial, Train
from raysearch.tasks.classification.head import Head
from raysearch.tasks.feature_targets import FeatureTargets

DEFAULT_BETA = {"trades": 6.0, "mart": 5.0}  # Zhang et al. (2019); Wang et al. (2020).
START_NOISE = 0.001  # Both papers start their attack this far from the image, in standard deviations.
HALF_GRADIENT = 64.0  # Leaves float16 a factor of 1,000 above, and of a million below.


Criterion = Callable[[Tensor, Tensor], Tensor]
"""From N×K logits and their labels to a scalar loss. Labels are N classes, or N×K if they were mixed."""


def cross_entropy(logits: Tensor, labels: Tensor, train: Train) -> Tensor:
    return F.cross_entropy(logits, labels, label_smoothing=train.label_smoothing)


LOSSES: dict[str, Callable[[Tensor, Tensor, Train], Tensor]] = {"cross_entropy": cross_entropy}
"""By the value of `train.loss`. `spec.recipe.BUILT_IN_LOSSES` lists the same names without torch."""


def criterion_for(train: Train) -> Criterion:
    """The built-in loss or the user's own function that `train.loss` names."""
    if train.own_loss:
        return partial(_own_loss, train.own_loss)
    return lambda logits, labels: LOSSES[train.loss](logits, labels, train)


def _own_loss(reference: str, logits: Tensor, labels: Tensor) -> Tensor:
    loss = resolve(reference)(logits, labels)
    if not isinstance(loss, Tensor) or loss.shape not in ((), (len(labels),)):
        raise InputError(f"`{reference}` should return a tensor with one loss, or with one for each image")
    return loss.mean()


class Objective(nn.Module):
    """From views and labels to the loss, in one call.

    DistributedDataParallel expects one call for each backward pass, and an attack calls the model many times.
    """

    def __init__(
        self, model: Classifier, train: Train, jsd_weight: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.model = model
        self._recipe = train
        self._jsd_weight = jsd_weight
        self._generator = generator

    def forward(self, views: Sequence[Tensor], labels: Tensor) -> Tensor:
        network: nn.Module = self.model
        if self._recipe.balance and self._recipe.balance.threat_model == "after_balancing":
            network = self.model.body
            views = [self.model.balance(view) for view in views]
        return batch_loss(
            network, views, labels, self._recipe, jsd_weight=self._jsd_weight, generator=self._generator
        )


class WithFeatureLoss(nn.Module):
    """An objective, plus `weight` times the squared distance of the features from their targets.

    The distance is divided by the targets' spread, so that one weight suits networks of any scale.
    """

    def __init__(self, objective: Objective, head: Head, weight: float) -> None:
        super().__init__()
        self.objective = objective
        self._head = head
        self._weight = weight
        head.listen()

    def forward(self, views: Sequence[Tensor], targets: FeatureTargets) -> Tensor:
        loss: Tensor = self.objective(views, targets.labels)
        features = self._head.last_features().float()
        by_view = features.unflatten(0, (-1, len(targets)))
        distance = (by_view - targets.features).square().sum(-1).mean()
        penalty: Tensor = self._weight * distance / targets.spread
        return loss + penalty


def batch_loss(
    model: nn.Module,
    views: Sequence[Tensor],
    labels: Tensor,
    train: Train,
    *,
    jsd_weight: float,
    generator: torch.Generator,
) -> Tensor:
    """The scalar loss of `views`: `[images]`, or `[clean, augmented, augmented]`, each N×C×H×W in [0, 1].

    The objective sees the first view. Further views add `jsd_weight` times the Jensen-Shannon divergence.
    `labels` is N classes or, except for MART, N×K class probabilities.
    """
    settings = train.adversarial
    criterion = criterion_for(train)
    if settings is None:
        logits = _logits(model, views)
        loss = criterion(logits[0], labels)
    else:
        attacked = model(perturb(model, views[0], labels, settings, generator)).float()
        has_divergence = settings.objective in DEFAULT_BETA
        logits = _logits(model, views) if has_divergence or len(views) > 1 else ()
        if has_divergence:
            beta = DEFAULT_BETA[settings.objective] if settings.beta is None else settings.beta
            objective = trades if settings.objective == "trades" else mart
            loss = objective(logits[0], attacked, labels, beta, criterion)
        else:
            loss = criterion(attacked, labels)
    if len(views) > 1:
        loss = loss + jsd_weight * jensen_shannon(logits)
    return loss


def trades(clean: Tensor, attacked: Tensor, labels: Tensor, beta: float, criterion: Criterion) -> Tensor:
    """The clean loss plus β KL(clean ‖ attacked), from two N×K tensors of logits."""
    return criterion(clean, labels) + beta * _kl(clean, attacked).mean()


def mart(clean: Tensor, attacked: Tensor, labels: Tensor, beta: float, criterion: Criterion) -> Tensor:
    """The attacked loss, −log(1 − the best wrong class's probability), and β KL(clean ‖ attacked).

    Each image's KL is weighted by 1 − the clean probability of its true class.
    """
    true = labels[:, None]
    runner_up = attacked.scatter(1, true, -math.inf).argmax(dim=1, keepdim=True)
    # Summing the other classes stays finite where 1 − p would round to zero.
    log_not_runner_up = attacked.log_softmax(dim=1).scatter(1, runner_up, -math.inf).logsumexp(dim=1)
    weight = 1 - clean.softmax(dim=1).gather(1, true).squeeze(1)
    penalty = beta * weight * _kl(clean, attacked) - log_not_runner_up
    return criterion(attacked, labels) + penalty.mean()


def jensen_shannon(logits: Sequence[Tensor]) -> Tensor:
    """The mean KL divergence from each view's prediction to their average (Hendrycks et al., 2020)."""
    views = torch.stack(list(logits)).log_softmax(dim=-1)
    return _kl(views, views.logsumexp(dim=0)).mean()


def perturb(
    model: nn.Module, images: Tensor, labels: Tensor, settings: Adversarial, generator: torch.Generator
) -> Tensor:
    """The objective's L∞ PGD examples. The model runs in eval mode and its weights get no gradient."""
    ball = Ball("Linf", settings.eps)
    kind = images.device.type
    is_half = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16
    if settings.objective in DEFAULT_BETA:
        noise = torch.randn(images.shape, generator=generator, device=generator.device)
        attacked = (images + START_NOISE * noise.to(images.device)).clamp_(0, 1)
    else:
        attacked = ball.sample(images, generator)

    # Neither no_grad nor frozen weights: autocast would cache weight copies that cannot be trained.
    with eval_mode(model), torch.enable_grad():
        loss: Callable[[Tensor], Tensor] = partial(F.cross_entropy, target=labels, reduction="none")
        if settings.objective == "trades":
            # Float16 can round the start's logits to the image's own, where the divergence has no gradient.
            with torch.autocast(kind, enabled=False) if is_half else nullcontext():
                loss = partial(_kl, model(images).detach().float())
        for _ in range(settings.steps):
            logits = model(attacked.requires_grad_()).float()
            (at_logits,) = torch.autograd.grad(loss(logits).sum(), logits)
            (gradient,) = torch.autograd.grad(
                logits, attacked, _rescaled(at_logits) if is_half else at_logits
            )
            attacked = ball.ascend(images, attacked.detach(), gradient, settings.step_size or ball.eps / 4)

    if settings.width is not None:
        return torch.where(patch_mask(images, settings.width, generator), attacked, images)
    return attacked


def _rescaled(gradient: Tensor) -> Tensor:
    """Each image's row at a size that does not underflow in float16. An L∞ step takes only the signs."""
    return gradient / gradient.abs().amax(1, keepdim=True).clamp_min(1e-37) * HALF_GRADIENT


def _logits(model: nn.Module, views: Sequence[Tensor]) -> Sequence[Tensor]:
    """All views in one pass, so that they share BatchNorm's statistics, as in AugMix."""
    logits: Tensor = model(views[0] if len(views) == 1 else torch.cat(list(views)))
    return logits.float().chunk(len(views))


def _kl(first: Tensor, second: Tensor) -> Tensor:
    """KL(first ‖ second) per image, from logits."""
    log_first = first.log_softmax(dim=-1)
    return (log_first.exp() * (log_first - second.log_softmax(dim=-1))).sum(dim=-1)
