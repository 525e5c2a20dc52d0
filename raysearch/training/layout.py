"""Memory layout. Convolutions are fastest channels-last, where `.view` on a map or a weight fails."""

import copy

import torch
from torch import Tensor, nn

from raysearch.models import Classifier
from raysearch.models.classifier import Shape
from raysearch.spec.recipe import Model


def place(classifier: Classifier, source: Model, shape: Shape, device: torch.device) -> Classifier:
    """Move a classifier from the CPU to `device`: channels-last if its network can work so."""
    if source.name or _works_channels_last(classifier.body, shape):
        classifier.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return classifier
    classifier.body.register_forward_pre_hook(lambda _, inputs: _plain(*inputs))
    return classifier.to(device)


def place_reference(reference: nn.Module, source: Model, device: torch.device) -> nn.Module:
    """A reference keeps its weights' layout, and one of the user's gets its images in torch's usual one."""
    is_own = source.function or source.file
    return (nn.Sequential(_PlainLayout(), reference).eval() if is_own else reference).to(device)


class _PlainLayout(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return _plain(images)


def _plain(images: Tensor) -> Tensor:
    """Not `.contiguous()`: grey images count as contiguous in both layouts, and would keep their strides."""
    return images.clone(memory_format=torch.contiguous_format)


def _works_channels_last(network: nn.Module, shape: Shape) -> bool:
    """Tried on a copy, in both modes and both directions. Whatever fails, the usual layout is safe."""
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            trial = copy.deepcopy(network)
            trial.to(memory_format=torch.channels_last)
            images = torch.empty(2, *shape, memory_format=torch.channels_last).uniform_().requires_grad_()
            trial.eval()(images)
            trial.train()(images).sum().backward()
    except Exception:
        return False
    return True
