"""Models trained elsewhere, to be scored beside the picks."""

import hashlib
import io
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

from raysearch.errors import InputError
from raysearch.models.classifier import Classifier, PerChannel, Shape, check_fit, first_line
from raysearch.models.export import ExportedModel
from raysearch.models.external import from_function, from_library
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

    A timm or torchvision name means its pretrained weights, head and normalisation. `exported` stands
    for the contents of `model.file` on a machine that lacks the file.
    """
    module: nn.Module
    if model.name:
        raise InputError(
            f"reference {model.name} has no trained weights; "
            "use {timm: NAME}, {torchvision: NAME}, a .pt2 file or module:function"
        )
    if model.file:
        module = _from_file(model.file, exported)
    elif model.function:
        module = from_function(model.function, classes)
    else:
        network, statistics = from_library(model.model_copy(update={"pretrained": True}), shape, None, True)
        module = Classifier(network, *(statistics or (mean, std)))
    check_fit(module, str(model), shape, classes)
    return module.eval()


def weights_digest(module: nn.Module) -> str:
    """The SHA-256 of a module's parameters and buffers, whatever their device and memory layout."""
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _from_file(path: str, archive: bytes | None) -> nn.Module:
    try:
        archive = Path(path).read_bytes() if archive is None else archive
    except OSError as error:
        raise InputError(f"cannot read reference {path}: {error.strerror}") from error
    try:
        zipfile.ZipFile(io.BytesIO(archive))  # Says what is wrong with a cut-off file; torch does not.
        return ExportedModel(archive)
    except Exception as error:
        raise InputError(f"reference {path} is not a torch.export file ({first_line(error)})") from error
