"""Models trained elsewhere, to be scored beside the picks."""

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.errors import InputError
from raysearch.models.build import build_model
from raysearch.models.classifier import (
    UNCHANGED,
    Classifier,
    Logits,
    PerChannel,
    Shape,
    check_fit,
    recognise_scores,
)
from raysearch.models.external import blaming
from raysearch.models.sources import interface_of, source_of
from raysearch.models.sources.base import Request
from raysearch.spec.recipe import Model
from raysearch.store.interface import Scores
from raysearch.store.model_files import read_model_file


def load_reference(
    model: Model,
    *,
    shape: Shape,
    classes: int,
    mean: PerChannel,
    std: PerChannel,
    exported: bytes | None = None,
    is_former: bool = False,
) -> nn.Module:
    """A trained model in eval mode, checked to turn pixels in [0, 1] of `shape` into `classes` logits.

    A library's name without `weights` means its pretrained ones, with their head and normalisation.
    `exported` stands for the contents of `model.file` on a machine that lacks the file. `is_former` is as
    for `build_model`.
    """
    if model.weights:
        return build_model(
            model, shape=shape, classes=classes, mean=mean, std=std, is_former=is_former
        ).eval()
    if model.name:
        raise InputError(
            f"reference {model.name} has no trained weights; "
            "give it `weights`, or use {timm: NAME}, {torchvision: NAME}, a .pt2 file or module:function"
        )
    if model.is_from_library:
        model = model.model_copy(update={"pretrained": True})
    content = exported
    if model.file and content is None:
        content = read_reference(model)
    interface = interface_of(model, content=content)
    request = Request(shape, classes if model.function else None, model.pretrained, content=content)
    with blaming(str(model)):
        network = source_of(model).build(model, request)

    taken = interface.input
    classifier = Classifier(network, *(taken.normalisation or UNCHANGED), bgr=bool(taken.bgr))
    recognise_scores(classifier, shape, classes, interface.output.scores)
    needs_layers = taken.normalisation or taken.bgr or classifier.logits.is_binary
    is_ready = not needs_layers and classifier.logits.scores == "logits" and _returns_tensor(network, shape)
    module = network if is_ready else classifier
    check_fit(module, str(model), shape, classes)
    return module.eval()


def read_reference(model: Model) -> bytes:
    """The content of `model.file`."""
    if "://" not in str(model) and not os.path.isfile(str(model)):
        raise InputError(f"cannot read reference {model}: there is no such file")
    return read_model_file(model)


def scores_of(reference: nn.Module) -> Scores:
    """What the network inside a loaded reference gives."""
    layers = (layer for layer in reference.modules() if isinstance(layer, Logits))
    return next((layer.scores for layer in layers), "logits")


class Resize(nn.Module):
    """Bring images to a network's own size. Noise and attacks stay at the data's."""

    def __init__(self, size: tuple[int, int], interpolation: str) -> None:
        super().__init__()
        self.size = size
        self.mode = "bicubic" if interpolation == "bicubic" else "bilinear"

    def forward(self, images: Tensor) -> Tensor:
        resized = functional.interpolate(images, self.size, mode=self.mode, antialias=True)
        if self.mode == "bicubic":  # It overshoots at edges.
            return resized.clamp(0, 1)
        return resized


class Adapted(nn.Module):
    """A model that was trained at another `shape`, or with its outputs in another order, than the data's."""

    outputs: Tensor

    def __init__(
        self, model: nn.Module, shape: Shape, outputs: Sequence[int], interpolation: str = "bilinear"
    ) -> None:
        """`outputs` has the model's output for each of the data's classes."""
        super().__init__()
        self.model = model
        self.channels = shape[0]
        self.resize = Resize(shape[1:], interpolation)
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
