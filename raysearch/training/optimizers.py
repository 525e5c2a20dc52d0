"""The optimisers, and the schedule of their learning rate."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raysearch.spec.recipe import Train

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # airbench's coefficients, and its three iterations
ITERATIONS = 3
ADAM_SHARE = 0.1
"""AdamW's learning rate, as a share of Muon's."""


def make_optimizer(
    model: nn.Module, train: Train, dtype: torch.dtype = torch.float32
) -> torch.optim.Optimizer:
    """SGD and AdamW are fused: one kernel updates every parameter. `dtype` is that of training."""
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if train.optimizer == "muon":
        is_scaled = dtype == torch.float16
        if is_scaled:
            dtype = torch.float32
        return Muon(weights, train, dtype, is_scaled=is_scaled)
    if train.optimizer == "adamw":
        betas = (train.momentum, 0.999)
        return torch.optim.AdamW(weights, train.lr, betas, weight_decay=train.weight_decay, fused=True)
    sgd = torch.optim.SGD(weights, train.lr, train.momentum, weight_decay=train.weight_decay, fused=True)
    if train.momentum:  # Fused SGD leaves it uninitialised if float16 overflows in the first step.
        for weight in weights:
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


def learning_rate(train: Train, step: int, steps_per_epoch: int) -> float:
    """A function of the step alone, so a checkpoint's epoch is all the state that the schedule needs."""
    epoch = step / steps_per_epoch
    factor = 1.0
    if train.schedule == "cosine":
        factor = (1 + math.cos(math.pi * epoch / train.epochs)) / 2
    elif train.schedule == "linear":
        factor = 1 - epoch / train.epochs
    elif train.schedule == "step":
        factor = 0.1 ** sum(epoch >= milestone for milestone in train.milestones)
    if train.warmup_epochs:
        factor *= min((step + 1) / (train.warmup_epochs * steps_per_epoch), 1)
    return train.lr * factor


def orthogonalize(matrix: Tensor) -> Tensor:
    """The matrix with the same singular vectors, and singular values of roughly 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix


class Muon(torch.optim.AdamW):
    """Muon for the convolutions' filters, and AdamW for every other parameter.

    Each layer of filters is kept at a norm of √outputs in place of weight decay, which suits a convolution
    that BatchNorm follows. `dtype` is the precision of the orthogonalisation.

    If `is_scaled`, a GradScaler hands over its scale and its verdict as tensors, and so never waits for the
    device. In a step that overflowed, the filters follow their momentum alone.
    """

    def __init__(
        self, weights: Sequence[nn.Parameter], train: Train, dtype: torch.dtype, *, is_scaled: bool = False
    ) -> None:
        filters: dict[str, Any] = {"params": [weight for weight in weights if weight.ndim == 4]}
        others = {"params": [weight for weight in weights if weight.ndim != 4], "lr_share": ADAM_SHARE}
        betas = (train.momentum, 0.999)
        kernels: dict[str, Any] = {"fused": True} if is_scaled else {"foreach": True}
        super().__init__([filters, others], train.lr, betas, weight_decay=train.weight_decay, **kernels)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        filters = self.param_groups[0]
        momentum = filters["betas"][0]
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        for weight in filters["params"]:
            if weight.grad is None:
                continue
            if scale is not None and overflowed is not None:
                weight.grad.div_(scale).masked_fill_(overflowed > 0, 0)
            state = self.state[weight]
            if not state:  # AdamW expects a `step` in any state that it loads.
                state.update(step=torch.zeros(()), momentum_buffer=torch.zeros_like(weight))
            velocity = state["momentum_buffer"].mul_(momentum).add_(weight.grad)
            nesterov = weight.grad.add(velocity, alpha=momentum).to(self._dtype)
            weight.mul_(len(weight) ** 0.5 / weight.norm().clamp_min(1e-12))
            update = orthogonalize(nesterov.flatten(1)).reshape(weight.shape)
            weight.sub_(update, alpha=filters["lr"])
            weight.grad = None  # So that AdamW passes over it.
        super().step()
