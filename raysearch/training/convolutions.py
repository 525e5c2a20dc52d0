"""A way around a fault in the CPU's bfloat16 convolutions.

On a map that is smaller than the kernel, such as 1×1 under a padded 3×3 of stride 2, part of the weight
gradient can be left uninitialised. That is NaN at best, and otherwise garbage that no check would notice.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

OPERATOR = "aten::convolution_backward"


@cache
def guard_small_maps() -> torch.library.Library:
    """From now on this process computes those gradients in float32. The cache keeps the library alive.

    The operator is replaced because hooks on layers would miss functional, scripted and compiled code.
    """
    _torchs_kernel()  # While it is still the registered one.
    library = torch.library.Library("aten", "IMPL")
    library.impl(OPERATOR, _backward, "CPU", with_keyset=True)
    return library


@cache
def _torchs_kernel() -> Any:
    return torch.library.get_kernel(OPERATOR, "CPU")


def _backward(keys: Any, gradient: Tensor, maps: Tensor, weight: Tensor, *settings: Any) -> Any:
    kernel = _torchs_kernel().call_boxed
    _, _, _, dilation, transposed, _, _, (_, needs_weights, _) = settings
    covered = gradient if transposed else maps
    if not (needs_weights and weight.dtype == torch.bfloat16 and _overhangs(weight, dilation, covered)):
        return kernel(keys, gradient, maps, weight, *settings)
    gradients = kernel(keys, gradient.float(), maps.float(), weight.float(), *settings)
    return tuple(None if exact is None else exact.bfloat16() for exact in gradients)


def _overhangs(weight: Tensor, dilation: Sequence[int], maps: Tensor) -> bool:
    """Whether the kernel is longer than the map along any axis. One dilation may stand for all axes."""
    steps = list(dilation) * (weight.ndim - 2) if len(dilation) == 1 else dilation
    axes = zip(weight.shape[2:], steps, maps.shape[2:], strict=True)
    return any((taps - 1) * step >= length for taps, step, length in axes)
