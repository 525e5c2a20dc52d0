"""What goes around a network so that it takes plain pixels."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.augment.balance import bass
from raysearch.errors import InputError, first_line
from raysearch.probabilities import are_probabilities, as_logits
from raysearch.store.interface import Scores

Shape = tuple[int, int, int]
"""Channels, height and width."""
UNCHANGED = ((0.0,), (1.0,))
"""The mean and deviation that leave pixels as they are."""
PerChannel = Sequence[float] | Tensor
QUANTISED_SUM = 0.02
"""How far from 1 a softmax may sum that was rounded to 8 bits."""


class Normalize(nn.Module):
    """Standardise each channel. Three means turn a grey image into three channels, by broadcasting."""

    mean: Tensor
    std: Tensor
    bgr = False
    """Whether the channels are then reversed, for a network that takes blue first."""

    def __init__(self, mean: PerChannel, std: PerChannel, bgr: bool = False) -> None:
        super().__init__()
        self.bgr = bgr
        means, deviations = torch.broadcast_tensors(
            torch.tensor([float(value) for value in mean]),
            torch.tensor([float(value) or 1.0 for value in std]),  # A constant channel is only centred.
        )
        self.register_buffer("mean", means.reshape(-1, 1, 1).clone())
        self.register_buffer("std", deviations.reshape(-1, 1, 1).clone())

    def forward(self, images: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and _is_interleaved_on_cpu(images):  # type: ignore[attr-defined]
            # The same values, several times sooner: torch's inner loop then runs over a row, not a pixel.
            width = images.shape[3]
            standardised = (images - _as_row(self.mean, width)).div_(_as_row(self.std, width))
        else:
            standardised = (images - self.mean) / self.std
        return standardised.flip(-3) if self.bgr else standardised


def _is_interleaved_on_cpu(images: Tensor) -> bool:
    """Whether these are channels-last colour images on a CPU. Never while a graph is being recorded."""
    if torch.compiler.is_compiling() or type(images) is not Tensor:
        return False
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    return images.is_cpu and images.ndim == 4 and images.shape[1] == 3 and images.stride(1) == 1


def _as_row(per_channel: Tensor, width: int) -> Tensor:
    """From C×1×1 to 1×C×1×W, channels-last."""
    return per_channel.expand(1, -1, 1, width).contiguous(memory_format=torch.channels_last)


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
    """Turn whatever a network returns into N×K logits."""

    scores: Scores = "logits"
    """What the network itself gives."""
    is_binary = False
    """Whether it gives one number, for the second of two classes."""

    def forward(self, output: Any) -> Any:
        scores = main_output(output)
        is_probability = self.scores == "probabilities"
        if self.is_binary:
            second = scores.reshape(-1, 1)
            first = 1 - second if is_probability else torch.zeros_like(second)
            scores = torch.cat([first, second], dim=1)
        return as_logits(scores) if is_probability else scores


def main_output(output: Any) -> Any:
    """A network's `logits`, or the first of its outputs. Auxiliary ones are dropped."""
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
        bgr: bool = False,
    ) -> None:
        super().__init__()
        self.balance: nn.Module = nn.Identity() if tau is None else BalanceLayer(tau)
        layers: dict[str, nn.Module] = {"resize": resize} if resize else {}
        layers |= {"normalize": Normalize(mean, std, bgr), "network": network, "logits": Logits()}
        self.body = nn.Sequential(OrderedDict(layers))

    @property
    def network(self) -> nn.Module:
        return self.body[-2]

    @property
    def normalize(self) -> Normalize:
        return cast(Normalize, self.body[-3])

    @property
    def logits(self) -> Logits:
        return cast(Logits, self.body[-1])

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
        return self.network, self.normalize

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body(self.balance(images))
        return logits


@torch.no_grad()
def recognise_scores(model: Classifier, shape: Shape, classes: int, told: Scores | None = None) -> None:
    """Try a few unlike images, and set the model's `Logits` to what its network gives. Sets eval mode."""
    noise = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    black_and_white = torch.stack([torch.zeros(shape), torch.ones(shape)])
    colours = torch.stack([torch.eye(shape[0])[0], torch.eye(shape[0])[-1]])
    plain_images = (black_and_white, colours[..., None, None].expand(2, *shape).contiguous())
    network = model.body[:-1].eval()

    def scores_of(images: Tensor) -> Tensor:
        scores: Tensor = main_output(network(images))
        return scores.reshape(len(images), -1)

    with suppress(Exception):  # `check_fit` says why a network fails.
        first = scores_of(noise)
        model.logits.is_binary = first.shape[1] == 1 and classes == 2
        if told:
            model.logits.scores = told
        elif are_probabilities(first, QUANTISED_SUM):
            with _lowered_head(network, first.shape[1]):
                others = torch.cat([scores_of(images) for images in plain_images])
            model.logits.scores = "probabilities" if are_probabilities(others, QUANTISED_SUM) else "logits"


def _lowered_head(network: nn.Module, outputs: int) -> AbstractContextManager[object]:
    """An untrained head's logits can all lie between 0 and 1. Lowered, only probabilities stay there."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not layers or len(layers[-1].weight) != outputs:
        return nullcontext()
    return layers[-1].register_forward_hook(lambda _layer, _inputs, scores: scores - 2)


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
