"""Context managers that put a model in the state that an attack needs, and restore it afterwards."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """Make GPU convolutions deterministic float32, not TF32, and stop cuDNN retuning for each batch size."""
    # Not `cudnn.flags`: it reads `allow_tf32`, which raises once a user's code has set `fp32_precision`.
    cudnn: Any = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision
    cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision = False, True, "ieee"
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision = before


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, then restore each submodule's own mode, so a frozen BatchNorm stays frozen."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        try:
            model.eval()
        except NotImplementedError:  # A bare torch.export module, whose mode was fixed at export.
            modes.clear()
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def attack_mode(model: nn.Module, default: torch.device) -> Iterator[torch.device]:
    """Eval mode, frozen weights, and neither autocast nor inference mode. Yields the model's device.

    pyautoattack reseeds the global generators and clears the trace function, so both are restored too.
    """
    device = next((tensor.device for tensor in chain(model.parameters(), model.buffers())), default)
    with ExitStack() as stack:
        stack.callback(sys.settrace, sys.gettrace())
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        stack.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(exact_convolutions())
        stack.enter_context(eval_mode(model))
        for weight in model.parameters():
            if weight.requires_grad:
                stack.callback(weight.requires_grad_, True)
                weight.requires_grad_(False)
        yield device
