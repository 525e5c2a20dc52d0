"""Keeps a torchvision detector's boxes in float32 under mixed precision.

torchvision builds anchors in the type of the feature maps, and decodes boxes in the type of the head's
output. It then rounds the true boxes to the type of the proposals. From 512 px up, bfloat16 has only every
fourth pixel. Hooks change those two types, and leave the layers' precision and the state dict alone.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.ssd import SSD

GENERATORS = (AnchorGenerator, DefaultBoxGenerator)
WITH_ANCHORS = (RetinaNet, FCOS, SSD, RegionProposalNetwork)


def keep_boxes_in_float32(network: nn.Module) -> None:
    """The parts may lie anywhere in `network`, and their heads and anchor generators may be the user's."""
    generators = set[nn.Module]()
    heads = set[nn.Module]()
    for module in network.modules():
        if isinstance(module, GENERATORS):
            generators.add(module)
        elif isinstance(module, WITH_ANCHORS):
            generators.add(module.anchor_generator)
            heads.add(module.head)
        elif isinstance(module, RoIHeads):
            heads.add(module.box_predictor)
    for generator in generators:
        generator.register_forward_pre_hook(_float32_maps, with_kwargs=True)
    for head in heads:
        head.register_forward_hook(_float32_output)


def _float32_maps(generator: nn.Module, *inputs: Any) -> Any:
    # torchvision's own read only the maps' shapes, so a copy would be wasted memory.
    reads_shapes = any(type(generator).forward is kind.forward for kind in GENERATORS)
    return tree_map_only(_is_half, _stand_in if reads_shapes else Tensor.float, inputs)


def _float32_output(head: nn.Module, inputs: Any, output: Any) -> Any:
    return tree_map_only(_is_half, Tensor.float, output)


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.bfloat16, torch.float16)


def _stand_in(features: Tensor) -> Tensor:
    return features.new_zeros((), dtype=torch.float32).expand(features.shape)
