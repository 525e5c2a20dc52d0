"""What goes around a network so that it takes plain pixels."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from raysearch.augment.balance import bass
from raysearch.errors import InputError, first_line

Shape = tuple[int, int, int]
"""Channels, height and width."""
UNCHANGED = ((0.0,), (1.0,))
"""The mean and deviation that leave pixels as they are."""
PerChannel = Sequence[float] | Tensor


class Normalize(nn.Module):
    """Standardise each channel. Three means turn a grey image into three channels, by broadcasting."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: PerChannel, std: PerChannel) -> None:
        super().__init__()
        means, deviations = torch.broadcast_tensors(
            torch.tensor([float(value) for value in mean]),
            torch.tensor([float(value) or 1.0 for value in std]),  # A constant channel is only centred.
        )
        self.register_buffer("mean", means.reshape(-1, 1, 1).clone())
        self.register_buffer("std", deviations.reshape(-1, 1, 1).clone())

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class BalanceLayer(nn.Module):
    """BaSS as a fixed, differentiable layer, in float32 whatever the precision around it."""

    def __init__(self, tau: float) -> None:
        super().__init__()
        self.tau = tau

    def forward(self, images: Tensor) -> Tensor:
        # Only a live autocast is switched off, so that an exported graph names no device type.
        kind = images.device.type
        with torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext():
            return bass(images.float(), self.tau)

    def extra_repr(self) -> str:
        return f"tau={self.tau:g}"


class Logits(nn.Module):
    """Take a network's `logits`, or the first of its outputs. Auxiliary ones are dropped."""

    def forward(self, output: Any) -> Any:
        if isinstance(output, Mapping):
            return output.get("logits", output)
        first = output[0] if isinstance(output, tuple | list) and output else output
        return getattr(output, "logits", first)


class WrappedNetwork(nn.Module, ABC):
    """A network inside the layers that let it take plain pixels."""

    @abstractmethod
    def unwrapped(self) -> tuple[nn.Module, nn.Module]:
        """The network as its author defined it, and the `Normalize` that must come before it."""


class Classifier(WrappedNetwork):
    """N×C×H×W pixels in [0, 1] to N×K logits, as `body(balance(images))`.

    `balance` is BaSS with the given `tau`, or the identity. `body` normalises and runs the network.
    """

    def __init__(self, network: nn.Module, mean: PerChannel, std: PerChannel, tau: float | None = None):
        super().__init__()
        self.balance: nn.Module = nn.Identity() if tau is None else BalanceLayer(tau)
        layers = OrderedDict(normalize=Normalize(mean, std), network=network, logits=Logits())
        self.body = nn.Sequential(layers)

    @property
    def network(self) -> nn.Module:
        return self.body[1]

    def unwrapped(self) -> tuple[nn.Module, nn.Module]:
        if isinstance(self.balance, BalanceLayer):
            raise InputError("A state dict cannot hold this model's BaSS layer. Export it to .pt2 or .onnx.")
        return self.network, self.body[0]

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body(self.balance(images))
        return logits


def check_fit(module: nn.Module, name: str, shape: Shape, classes: int) -> None:
    """Refuse a module that does not turn images of `shape` into `classes` logits. Sets eval mode."""
    weight = next(module.parameters(), torch.empty(0))
    try:
        with torch.no_grad():
            logits = module.eval()(torch.full((2, *shape), 0.5, device=weight.device))
    except Exception as error:
        size = "×".join(map(str, shape))
        raise InputError(
            f"model {name} cannot take {size} images ({first_line(error)}); "
            "change data.image_size or the model"
        ) from error
    if not isinstance(logits, Tensor):
        raise InputError(f"model {name} returns a {type(logits).__name__}; it should return a logit tensor")
    if logits.shape != (2, classes):
        raise InputError(
            f"model {name} gives logits of shape {tuple(logits.shape)} for 2 images, "
            f"but the data has {classes} classes"
        )
