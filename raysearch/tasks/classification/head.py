"""A classifier's last layer, and the features that it receives."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle

from raysearch.attacks.modes import eval_mode
from raysearch.errors import InputError
from raysearch.models import Classifier
from raysearch.models.classifier import Shape

NEEDED_BY = "`train.freeze: backbone`, `train.head: fitted` and `train.feature_loss`"


class Head:
    """One linear layer, or the two whose logits a distilled network averages.

    The features of two layers lie side by side, so that they are fitted as one.
    """

    def __init__(self, layers: list[nn.Linear]) -> None:
        self.layers = layers
        self.width = sum(layer.in_features for layer in layers)
        self.classes = layers[0].out_features
        self.has_bias = all(layer.bias is not None for layer in layers)
        self.device = layers[0].weight.device
        self._received: dict[nn.Module, Tensor] = {}

    def __call__(self, features: Tensor) -> Tensor:
        """From N×D features to N×K logits."""
        parts = features.split([layer.in_features for layer in self.layers], dim=1)
        logits = [
            functional.linear(part, layer.weight, layer.bias)
            for layer, part in zip(self.layers, parts, strict=True)
        ]
        return torch.stack(logits).mean(0)

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for layer in self.layers for parameter in layer.parameters()]

    @torch.no_grad()
    def set(self, weight: Tensor, bias: Tensor) -> None:
        """So that the logits are `features @ weight.T + bias`."""
        parts = weight.split([layer.in_features for layer in self.layers], dim=1)
        for layer, part in zip(self.layers, parts, strict=True):
            layer.weight.copy_(part * len(self.layers))
            if layer.bias is not None:
                layer.bias.copy_(bias)

    def listen(self) -> list[RemovableHandle]:
        """Keep what the layers receive in each pass, for `last_features`."""
        return [layer.register_forward_pre_hook(self._keep) for layer in self.layers]

    def _keep(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._received[layer] = inputs[0]

    def last_features(self) -> Tensor:
        """N×D, of the model's last pass. D is not `width` if that pass left a layer out."""
        received = [self._received.pop(layer).flatten(1) for layer in self.layers if layer in self._received]
        return torch.cat(received, dim=1) if received else torch.empty(0, 0)

    @torch.no_grad()
    def run(self, model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features and the logits of these images."""
        hooks = self.listen()
        try:
            logits = model(images)
        finally:
            for hook in hooks:
                hook.remove()
        return self.last_features(), logits


def last_layers(model: nn.Module, classes: int) -> list[nn.Linear]:
    """The linear layers with one output for each class, in the order in which the model declares them."""
    linear = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    layers = [layer for layer in linear if layer.out_features == classes]
    if not layers:
        raise InputError(f"{NEEDED_BY} need a network that ends in a linear layer with {classes} outputs.")
    return layers


def sample_images(shape: Shape, device: torch.device) -> Tensor:
    """Two images of noise, the same in every call."""
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    return images.to(device).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def head_of(model: Classifier, shape: Shape, classes: int) -> Head:
    """The layers that give the model's logits, as a pass shows."""
    layers = last_layers(model, classes)
    for head in (Head(layers[-1:]), Head(layers[-2:])):
        with eval_mode(model):
            features, logits = head.run(model, sample_images(shape, head.device))
        if features.shape[1] != head.width:
            continue
        if torch.allclose(head(features).log_softmax(1), logits.log_softmax(1), atol=1e-3):
            return head
    raise InputError(
        f"{NEEDED_BY} need a network whose logits come from one linear layer, or from the mean of two, and "
        f"those of {type(model.network).__name__} do not. Set `train.freeze: none` for it."
    )


def head_names(model: nn.Module, head: Head) -> set[str]:
    """The keys of the model's state dict that belong to its head."""
    of_head = {id(parameter) for parameter in head.parameters()}
    return {name for name, tensor in model.state_dict(keep_vars=True).items() if id(tensor) in of_head}
