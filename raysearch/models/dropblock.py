"""DropBlock (Ghiasi, Lin and Le, 2018) in the last two groups of a residual network."""

import re
from functools import partial

from torch import Tensor, nn

from raysearch.errors import InputError

BLOCK_SIZE = 7  # The paper's choice.


def add_dropblock(network: nn.Module, keep: float, name: str) -> None:
    """Drop blocks after every BatchNorm of the last two groups. Hooks leave the weights' names alone."""
    groups = [group for key, group in network.named_children() if re.fullmatch(r"layer\d", key)]
    norms = [layer for group in groups[-2:] for layer in group.modules() if isinstance(layer, nn.BatchNorm2d)]
    if not norms:
        raise InputError(
            f"train.dropblock needs a ResNet-like model, with BatchNorm in groups named layer1, layer2, …; "
            f"{name} has none. Remove dropblock or change the model"
        )
    for norm in norms:
        norm.register_forward_hook(partial(_drop, keep))


def _drop(keep: float, norm: nn.Module, _: object, features: Tensor) -> Tensor:
    if not norm.training:
        return features
    from torchvision.ops import drop_block2d

    size = min(BLOCK_SIZE, *features.shape[2:])
    dropped: Tensor = drop_block2d(features, 1 - keep, size if size % 2 else size - 1)
    return dropped
