"""Models trained elsewhere, to be scored beside the picks."""

import contextlib
import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.errors import InputError
from raysearch.models.build import build_model
from raysearch.models.classifier import UNCHANGED, Classifier, PerChannel, Shape, check_fit
from raysearch.models.export import ExportedModel
from raysearch.models.external import blaming, from_function, from_library, timm_config
from raysearch.models.hub import architecture_of
from raysearch.models.pt2 import load_program
from raysearch.spec.recipe import Model


def load_reference(
    model: Model,
    *,
    shape: Shape,
    classes: int,
    mean: PerChannel,
    std: PerChannel,
    exported: bytes | None = None,
) -> nn.Module:
    """A trained model in eval mode, checked to turn pixels in [0, 1] of `shape` into `classes` logits.

    A timm or torchvision name without `weights` means its pretrained ones, with their head and normalisation.
    `exported` stands for the contents of `model.file` on a machine that lacks the file.
    """
    module: nn.Module
    if model.weights:
        module = build_model(model, shape=shape, classes=classes, mean=mean, std=std)
    elif model.name:
        raise InputError(
            f"reference {model.name} has no trained weights; "
            "give it `weights`, or use {timm: NAME}, {torchvision: NAME}, a .pt2 file or module:function"
        )
    elif model.file or model.function:
        module = _from_file(model, exported) if model.file else from_function(str(model), classes)
        if model.mean or not _returns_tensor(module, shape):
            module = Classifier(module, model.mean or UNCHANGED[0], model.std or UNCHANGED[1])
    else:
        pretrained = model.model_copy(update={"pretrained": True})
        own = own_preprocessing(model)
        network, statistics = from_library(
            pretrained, (3, *own.size) if own and model.torchvision else None, None, True
        )
        assert statistics
        module = Classifier(network, model.mean or statistics[0], model.std or statistics[1])
        if own and own.size != shape[1:]:
            module = nn.Sequential(Resize(own.size, own.interpolation), module)
    check_fit(module, str(model), shape, classes)
    return module.eval()


class Preprocessing(NamedTuple):
    """How a library's pretrained weights were tested."""

    size: tuple[int, int]
    crop_fraction: float
    interpolation: str


def own_preprocessing(model: Model) -> Preprocessing | None:
    """None unless the reference is a library's classifier, with that library's weights."""
    if model.weights:
        return None
    if model.timm:
        config = timm_config(model.timm)
        _, height, width = config.get("input_size", (3, 224, 224))
        resized = math.floor(width / (config.get("crop_pct") or 0.875))  # timm's default, and its rounding
        return Preprocessing((height, width), width / resized, config.get("interpolation", "bicubic"))
    if model.transformers:
        with blaming(str(model)):
            own = architecture_of(model.transformers)
        return Preprocessing((own.size, own.size), own.crop_fraction, own.interpolation)
    if model.torchvision:
        from torchvision import models

        if model.torchvision in models.list_models(models):
            steps = models.get_model_weights(model.torchvision).DEFAULT.transforms()
            (side,), (resized,) = steps.crop_size, steps.resize_size
            return Preprocessing((side, side), side / resized, steps.interpolation.value)
    return None


class Resize(nn.Module):
    """Bring images to a network's own size. Noise and attacks stay at the data's."""

    def __init__(self, size: tuple[int, int], interpolation: str) -> None:
        super().__init__()
        self.size, self.mode = size, "bicubic" if interpolation == "bicubic" else "bilinear"

    def forward(self, images: Tensor) -> Tensor:
        return functional.interpolate(images, self.size, mode=self.mode, antialias=True).clamp(0, 1)


class Adapted(nn.Module):
    """A model that was trained at another `shape`, or with its outputs in another order, than the data's."""

    outputs: Tensor

    def __init__(self, model: nn.Module, shape: Shape, outputs: Sequence[int]) -> None:
        """`outputs` has the model's output for each of the data's classes."""
        super().__init__()
        self.model, self.channels, self.resize = model, shape[0], Resize(shape[1:], "bilinear")
        self.register_buffer("outputs", torch.tensor(outputs))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.resize.size:
            images = self.resize(images)
        if images.shape[1] > self.channels:  # Pillow's weights, from ITU-R 601-2.
            images = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        logits: Tensor = self.model(images.expand(-1, self.channels, -1, -1))
        return logits.index_select(1, self.outputs)


def _returns_tensor(module: nn.Module, shape: Shape) -> bool:
    """True also if it fails, which `check_fit` then explains."""
    with contextlib.suppress(Exception), torch.no_grad():
        return isinstance(module.eval()(torch.full((2, *shape), 0.5)), Tensor)
    return True


def weights_digest(module: nn.Module) -> str:
    """The SHA-256 of a module's parameters and buffers, whatever their device and memory layout."""
    return tensors_digest(module.state_dict())


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _from_file(model: Model, archive: bytes | None) -> nn.Module:
    try:
        archive = Path(str(model)).read_bytes() if archive is None else archive
    except OSError as error:
        raise InputError(f"cannot read reference {model}: {error.strerror}") from error
    return ExportedModel(load_program(archive, f"reference {model}", trusted=model.trusted))
