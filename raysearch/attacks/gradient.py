"""Projected gradient descent that stops working on each image as soon as it is misclassified."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysearch.attacks.ball import Ball
from raysearch.attacks.state import AttackResult, AttackState, start_attack
from raysearch.errors import InputError

Loss = Callable[[Tensor, Tensor], Tensor]
"""From N×K logits and N labels to the N values that the attack raises."""


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """The best wrong logit minus the true one (Carlini and Wagner, 2017). It never saturates."""
    true = labels[:, None]
    return logits.scatter(1, true, -math.inf).amax(dim=1) - logits.gather(1, true).squeeze(1)


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """The log odds of a wrong class. Its gradient points as the cross-entropy's does, but never saturates."""
    true = labels[:, None]
    return logits.scatter(1, true, -math.inf).logsumexp(dim=1) - logits.gather(1, true).squeeze(1)


LOSSES: dict[str, Loss] = {"pgd": partial(F.cross_entropy, reduction="none"), "cw": margin}


def pgd(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    norm: str = "Linf",
    eps: float = 8 / 255,
    seed: int = 0,
    *,
    steps: int = 20,
    step_size: float | None = None,
    batch_size: int = 250,
) -> AttackResult:
    """Raise the cross-entropy from a random start, by `steps` steps of `step_size` (eps / 4 by default).

    `images` are N×C×H×W in [0, 1], and `eps` is on that scale. Any step that fools the model counts.
    """
    return _attack("pgd", model, images, labels, Ball(norm, eps), seed, steps, step_size, batch_size)


def cw(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    norm: str = "Linf",
    eps: float = 8 / 255,
    seed: int = 0,
    *,
    steps: int = 20,
    step_size: float | None = None,
    batch_size: int = 250,
) -> AttackResult:
    """`pgd` on the logit margin."""
    return _attack("cw", model, images, labels, Ball(norm, eps), seed, steps, step_size, batch_size)


def descend(state: AttackState, name: str, loss: Loss, step_sizes: Sequence[float], seed: int) -> None:
    """Run PGD on the images that still stand in `state`, with one step of each size."""
    generator = torch.Generator().manual_seed(seed)  # On the CPU, so that every device starts alike.

    def attack(clean: Tensor, labels: Tensor) -> Tensor:
        candidates = state.ball.sample(clean, generator)
        rows = torch.arange(len(clean), device=clean.device)
        for size in step_sizes:
            with torch.enable_grad():
                images = candidates[rows].requires_grad_()
                logits = state.model(images)
                standing = logits.argmax(dim=1) == labels[rows]
                if not standing.any():
                    break
                if not logits.requires_grad:
                    raise InputError("the model's logits have no gradient; remove no_grad or detach from it")
                (gradient,) = torch.autograd.grad(loss(logits, labels[rows]).sum(), images)
            rows, gradient = rows[standing], gradient[standing]
            if not gradient.nan_to_num().flatten(1).any(dim=1).all():
                state.warnings.append(f"{name} met zero gradients, so it may overstate robustness")
            candidates[rows] = state.ball.ascend(clean[rows], candidates[rows], gradient, size)
        return candidates

    state.run(name, attack)


def _attack(
    name: str,
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    ball: Ball,
    seed: int,
    steps: int,
    step_size: float | None,
    batch_size: int,
) -> AttackResult:
    size = ball.eps / 4 if step_size is None else step_size
    if steps < 1 or not 0 < size < math.inf:
        raise InputError(f"steps and step_size should be positive, not {steps} and {size}")
    with start_attack(model, images, labels, ball, batch_size) as state:
        descend(state, name, LOSSES[name], [size] * steps, seed)
        return state.result(images.device)
