"""torchvision's RetinaNet on any of timm's backbones."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import retinanet as library
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork, sigmoid_focal_loss
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from raysearch.models.external import timm_config
from raysearch.spec.recipe import Model, RetinaNet

STRIDES = (8, 16, 32)
"""Of the backbone's maps that feed the pyramid. It adds two more levels, at 64 and 128."""
ASPECTS, OCTAVE = (0.5, 1.0, 2.0), (1.0, 2 ** (1 / 3), 2 ** (2 / 3))  # Lin et al., Focal Loss
GROUPS = 8
DETECTIONS = 100


def anchor_sizes(settings: RetinaNet, side: int) -> list[tuple[float, ...]]:
    """For each level. From 512 px up they are the paper's, and below they shrink with the image."""
    smallest = settings.smallest_anchor or min(max(side / 16, 16), 32)
    return [tuple(smallest * 2**level * step for step in OCTAVE) for level in range(len(STRIDES) + 2)]


def retinanet(model: Model, side: int, labels: int, download: bool) -> nn.Module:
    """For images whose longer side is `side`. `labels` counts the background too."""
    settings = model.retinanet
    config = timm_config(str(model))
    padded = math.ceil(side / STRIDES[-1]) * STRIDES[-1]
    is_fixed = config.get("fixed_input_size")  # Such a backbone gets every image padded to one square.
    backbone = Pyramid(model, settings.channels, download, {"img_size": padded} if is_fixed else {})
    sizes = anchor_sizes(settings, side)
    network: nn.Module = library.RetinaNet(
        backbone,
        labels,
        min_size=side,
        max_size=side,
        image_mean=config.get("mean"),
        image_std=config.get("std"),
        anchor_generator=AnchorGenerator(sizes, [ASPECTS] * len(sizes)),
        head=FocalHead(settings, labels),
        detections_per_img=DETECTIONS,
        size_divisible=padded if is_fixed else STRIDES[-1],
    )
    return network


class Pyramid(nn.Module):
    """The backbone's last three maps, through a feature pyramid."""

    def __init__(self, model: Model, channels: int, download: bool, options: dict[str, Any]) -> None:
        import timm

        super().__init__()
        pretrained = model.pretrained and download
        last = tuple(range(-len(STRIDES), 0))
        self.body = timm.create_model(str(model), pretrained, features_only=True, out_indices=last, **options)
        widths = self.body.feature_info.channels()
        self.fpn = FeaturePyramidNetwork(widths, channels, LastLevelP6P7(channels, channels))
        self.out_channels = channels

    def forward(self, images: Tensor) -> Any:
        maps = {}
        for stride, stage in zip(STRIDES, self.body(images), strict=True):
            if getattr(self.body, "output_fmt", None) == "NHWC":
                stage = stage.permute(0, 3, 1, 2)
            size = [length // stride for length in images.shape[2:]]
            # A plain transformer has one stride throughout, so its maps are resized, as in ViTDet.
            if list(stage.shape[2:]) != size:
                stage = functional.interpolate(stage, size)
            maps[str(stride)] = stage
        return self.fpn(maps)


class FocalHead(library.RetinaNetHead):  # type: ignore[misc]
    """torchvision's own fixes α and γ."""

    def __init__(self, settings: RetinaNet, labels: int) -> None:
        super().__init__(settings.channels, len(ASPECTS) * len(OCTAVE), labels, partial(nn.GroupNorm, GROUPS))
        self.alpha = settings.focal_alpha
        self.gamma = settings.focal_gamma

    def compute_loss(
        self,
        targets: list[dict[str, Tensor]],
        outputs: dict[str, Tensor],
        anchors: Any,
        matched: list[Tensor],
    ) -> dict[str, Tensor]:
        """`matched` has, for each anchor, its box; or −1 for the background, or −2 to be left out."""
        logits = outputs["cls_logits"]
        boxes = torch.stack(matched)
        labels = torch.stack(
            [
                functional.pad(target["labels"], (0, 2))[at]
                for target, at in zip(targets, matched, strict=True)
            ]
        )
        wanted = torch.zeros_like(logits).scatter_(2, labels[..., None], (boxes >= 0)[..., None].float())
        losses = sigmoid_focal_loss(logits, wanted, self.alpha, self.gamma).sum(2) * (boxes != -2)
        return {
            "classification": (losses.sum(1) / (boxes >= 0).sum(1).clamp_min(1)).mean(),
            "bbox_regression": self.regression_head.compute_loss(targets, outputs, anchors, matched),
        }
