"""torchvision's SSDlite has two sizes under one name.

With ImageNet's backbone weights, which is the default, the last blocks have their full width. Without them,
and in the COCO weights, that tail has half of it.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from torch import nn
from torchvision.models import mobilenet_v3_large
from torchvision.models.detection import ssdlite as library

NAME = "ssdlite320_mobilenet_v3_large"
TAIL_KEY = "backbone.features.1.0.3.0.weight"
FULL_WIDTH = 160
TRAINED_STAGES = 6


def has_full_tail(weights: Collection[str]) -> bool:
    tensors = weights.items() if isinstance(weights, Mapping) else ()
    return any(key.endswith(TAIL_KEY) and len(tensor) == FULL_WIDTH for key, tensor in tensors)


def give_full_tail(network: Any, labels: int) -> None:
    """As torchvision's builder does, which offers no way to it but a download."""
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    network.backbone = library._mobilenet_extractor(mobilenet_v3_large(norm_layer=norm), TRAINED_STAGES, norm)
    channels = library.det_utils.retrieve_out_channels(network.backbone, network.transform.fixed_size)
    anchors = network.anchor_generator.num_anchors_per_location()
    network.head = library.SSDLiteHead(channels, anchors, labels, norm)
