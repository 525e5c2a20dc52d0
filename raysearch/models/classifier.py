"""What goes around a network so that it takes plain pixels."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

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


class InputResize(nn.Module):
    """Bring images of one size to a network's own: bicubic, and antialiased where they shrink.

    It is two products with fixed matrices, which every export format and device computes alike.
    """

    rows: Tensor
    columns: Tensor

    def __init__(self, given: Sequence[int], wanted: Sequence[int]) -> None:
        """Both are a height and a width."""
        super().__init__()
        self.size = tuple(wanted)
        self.register_buffer("rows", _bicubic_weights(given[0], wanted[0]).T.contiguous())
        self.register_buffer("columns", _bicubic_weights(given[1], wanted[1]))

    def forward(self, images: Tensor) -> Tensor:
        return self.rows @ images @ self.columns


def _bicubic_weights(given: int, wanted: int) -> Tensor:
    """given × wanted: what each pixel of a line adds to each pixel of the resized line."""
    lines = torch.eye(given)[None, None]
    return functional.interpolate(lines, (given, wanted), mode="bicubic", antialias=True)[0, 0]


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

    `balance` is BaSS with the given `tau`, or the identity. `body` resizes if need be, normalises, and runs
    the network.
    """

    def __init__(
        self,
        network: nn.Module,
        mean: PerChannel,
        std: PerChannel,
        tau: float | None = None,
        resize: InputResize | None = None,
    ) -> None:
        super().__init__()
        self.balance: nn.Module = nn.Identity() if tau is None else BalanceLayer(tau)
        layers: dict[str, nn.Module] = {"resize": resize} if resize else {}
        layers |= {"normalize": Normalize(mean, std), "network": network, "logits": Logits()}
        self.body = nn.Sequential(OrderedDict(layers))

    @property
    def network(self) -> nn.Module:
        return self.body[-2]

    @property
    def resized_to(self) -> tuple[int, ...] | None:
        """The height and width that the network gets, unless they are the images' own."""
        return self.body[0].size if isinstance(self.body[0], InputResize) else None

    def network_input(self, images: Tensor) -> Tensor:
        pixels: Tensor = self.body[:-2](self.balance(images))
        return pixels

    def unwrapped(self) -> tuple[nn.Module, nn.Module]:
        if isinstance(self.balance, BalanceLayer):
            raise InputError("A state dict cannot hold this model's BaSS layer. Export it to .pt2 or .onnx.")
        return self.network, self.body[-3]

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
            "change data.image_size, or the model or its input_size"
        ) from error
    if not isinstance(logits, Tensor):
        raise InputError(f"model {name} returns a {type(logits).__name__}; it should return a logit tensor")
    if logits.shape != (2, classes):
        raise InputError(
            f"model {name} gives logits of shape {tuple(logits.shape)} for 2 images, "
            f"but the data has {classes} classes"
        )
