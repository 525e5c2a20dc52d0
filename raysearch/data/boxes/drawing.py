"""Boxes drawn on images, for the report."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.utils import draw_bounding_boxes

from raysearch.data.boxes.split import Target

COLOURS = ("#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")  # Okabe and Ito


def with_boxes_drawn(images: Tensor, targets: Sequence[Target], names: Sequence[str] = ()) -> Tensor:
    """Uint8 N×3×H×W on the CPU, white where it was padding. With `names`, each box says its class."""
    drawn = torch.full(images.shape, 255, dtype=torch.uint8)
    for image, target, canvas in zip(images.cpu(), targets, drawn, strict=True):
        (height, width), labels = target.size, target.labels.tolist()
        image = image[:, :height, :width]
        if labels:
            words = [" ".join(names[label].split())[:20] for label in labels] if names else None
            colours = [COLOURS[label % len(COLOURS)] for label in labels]
            image = draw_bounding_boxes(image, target.boxes.cpu(), words, colours, width=2)
        canvas[:, :height, :width] = image
    return drawn
