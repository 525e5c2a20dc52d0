"""Ways to get a model's logits sooner on a CPU, for the thousands of passes that a robust image takes."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Network = Callable[[Tensor], Tensor]
REMEMBERED = 2**15
"""The most images whose logits are kept."""


class _ChannelsLast(TorchFunctionMode):
    """Convolutions, and so the layers after them, take channels-last maps. The model is not touched."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and args:
            args = (args[0].to(memory_format=torch.channels_last), *args[1:])
        elif func is Tensor.view:  # As in `maps.view(len(maps), -1)`, which that layout does not allow.
            args = (args[0].contiguous() if args[0].ndim == 4 else args[0], *args[1:])
        return func(*args, **kwargs or {})


def in_faster_layout(model: nn.Module, images: Tensor) -> Network:
    """The model with channels-last maps, if it gives a gradient and the same logits for these images."""

    def network(batch: Tensor) -> Tensor:
        with _ChannelsLast():
            logits: Tensor = model(batch)
        return logits

    if images.device.type != "cpu" or not any(isinstance(layer, nn.Conv2d) for layer in model.modules()):
        return model
    try:
        with torch.enable_grad():
            logits = network(leaf := images.clone().requires_grad_())
            torch.autograd.grad(logits.sum(), leaf)
    except RuntimeError:
        return model
    return network if torch.allclose(logits, model(images), 1e-4, 1e-4) else model


def without_repeats(network: Network) -> Network:
    """For the Square attack, which often paints a square as it already is, or as it has tried before."""
    known: dict[bytes, NDArray[Any]] = {}

    def remembering(images: Tensor) -> Tensor:
        if images.device.type != "cpu":
            return network(images)
        if len(known) > REMEMBERED:
            known.clear()
        keys = [hashlib.sha256(image).digest() for image in images.contiguous().numpy()]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            known.update(zip([keys[row] for row in new], network(images[new]).float().numpy(), strict=True))
        return torch.from_numpy(np.stack([known[key] for key in keys]))

    return remembering
