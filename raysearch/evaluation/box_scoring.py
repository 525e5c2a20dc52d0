"""What is measured of detectors alone."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from raysearch.data.boxes import Target
from raysearch.data.boxes.drawing import with_boxes_drawn
from raysearch.evaluation.base import Result
from raysearch.evaluation.samples import as_png
from raysearch.evaluation.scoring import Batches, pixels, result_of
from raysearch.statistics.matches import Matches
from raysearch.statistics.matching import SIZES, match
from raysearch.training.detection import detect_targets

SHOWN = 4


def by_size(model: nn.Module, batches: Batches, names: Sequence[str]) -> Result:
    """The matches for each of COCO's sizes of object, and a picture of the first images."""
    parts: dict[str, list[Matches]] = {size: [] for size in SIZES}
    png = ""
    for images, targets in batches:
        png = png or _picture(model, images[:SHOWN], targets[:SHOWN], names)
        found = detect_targets(model, pixels(images), targets)
        for size, own in parts.items():
            own.append(match(found, [target.truth for target in targets], size))
    return result_of({size: Matches.joined(own) for size, own in parts.items()}, png=png)


@torch.no_grad()
def _picture(model: nn.Module, images: Tensor, targets: list[Target], names: Sequence[str]) -> str:
    """Above, the true boxes. Below, as many of the model's surest, since scores have no common scale."""
    answers = []
    for found, target in zip(model(pixels(images), [own.size for own in targets]), targets, strict=True):
        surest = found["scores"].argsort(descending=True)[: len(target.labels)]
        answers.append(replace(target, boxes=found["boxes"][surest], labels=found["labels"][surest]))
    rows = [torch.cat(list(with_boxes_drawn(images, own, names)), dim=2) for own in (targets, answers)]
    return as_png(torch.cat(rows, dim=1))
