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
    """Attack with projected gradient descent on the cross-entropy, from a random start.

    Args:
        model: Maps N×C×H×W images in [0, 1] to N×K logits. Its modes and weights are left as they were.
        images: Float N×C×H×W in [0, 1].
        labels: The N true classes, as integers.
        norm: The threat model's norm, `Linf` or `L2`.
        eps: The largest perturbation under that norm, on the [0, 1] scale.
        seed: Seeds the attack's random draws.
        steps: The number of gradient steps. An image counts as broken if any step misclassifies it.
        step_size: The length of a step on the [0, 1] scale. By default, `eps` / 4.
        batch_size: The number of images attacked at a time.

    Returns:
        The adversarial images, and which images stayed correctly classified (`robust`).

    Example:
        >>> import torch
        >>> from raysearch.attacks import pgd
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10))
        >>> images = torch.rand(4, 3, 8, 8)
        >>> result = pgd(model, images, model(images).argmax(dim=1), eps=64 / 255)
        >>> result.robust.float().mean().item()  # The robust accuracy.
        0.0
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
    """Attack as `pgd` does, but on the Carlini-Wagner logit margin, whose gradient never saturates.

    Args:
        model: Maps N×C×H×W images in [0, 1] to N×K logits. Its modes and weights are left as they were.
        images: Float N×C×H×W in [0, 1].
        labels: The N true classes, as integers.
        norm: The threat model's norm, `Linf` or `L2`.
        eps: The largest perturbation under that norm, on the [0, 1] scale.
        seed: Seeds the attack's random draws.
        steps: The number of gradient steps. An image counts as broken if any step misclassifies it.
        step_size: The length of a step on the [0, 1] scale. By default, `eps` / 4.
        batch_size: The number of images attacked at a time.

    Returns:
        The adversarial images, and which images stayed correctly classified (`robust`).

    Example:
        >>> import torch
        >>> from raysearch.attacks import cw
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10))
        >>> images = torch.rand(4, 3, 8, 8)
        >>> result = cw(model, images, model(images).argmax(dim=1), eps=64 / 255)
        >>> result.robust.float().mean().item()  # The robust accuracy.
        0.0
    """
    return _attack("cw", model, images, labels, Ball(norm, eps), seed, steps, step_size, batch_size)


def run_pgd(state: AttackState, name: str, loss: Loss, step_sizes: Sequence[float], seed: int) -> None:
    """Run PGD on the images that are still robust in `state`, with one step of each size."""
    generator = torch.Generator().manual_seed(seed)  # On the CPU, so that every device starts alike.

    def attack(clean: Tensor, labels: Tensor) -> Tensor:
        candidates = state.ball.sample(clean, generator)
        rows = torch.arange(len(clean), device=clean.device)
        for size in step_sizes:
            with torch.enable_grad():
                images = candidates[rows].requires_grad_()
                logits = state.network(images)
                correct = logits.argmax(dim=1) == labels[rows]
                if not correct.any():
                    break
                if not logits.requires_grad:
                    raise InputError("the model's logits have no gradient; remove no_grad or detach from it")
                (gradient,) = torch.autograd.grad(loss(logits, labels[rows]).sum(), images)
            rows, gradient = rows[correct], gradient[correct]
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
        run_pgd(state, name, LOSSES[name], [size] * steps, seed)
        return state.result(images.device)
