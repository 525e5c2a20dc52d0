"""The optimiser and its learning rate."""

import math

import torch
from torch import nn

from raysearch.spec.recipe import Train
from raysearch.training.muon import Muon


def make_optimizer(
    model: nn.Module, train: Train, dtype: torch.dtype = torch.float32
) -> torch.optim.Optimizer:
    """SGD and AdamW are fused: one kernel updates every parameter. `dtype` is that of training."""
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if train.optimizer == "muon":
        is_scaled = dtype == torch.float16
        return Muon(weights, train, torch.float32 if is_scaled else dtype, is_scaled=is_scaled)
    if train.optimizer == "adamw":
        betas = (train.momentum, 0.999)
        return torch.optim.AdamW(weights, train.lr, betas, weight_decay=train.weight_decay, fused=True)
    sgd = torch.optim.SGD(weights, train.lr, train.momentum, weight_decay=train.weight_decay, fused=True)
    # Fused SGD leaves its momentum uninitialised if float16 overflows in the first step.
    for weight in weights if train.momentum else ():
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
