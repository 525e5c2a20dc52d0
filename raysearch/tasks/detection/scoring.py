"""A detector's answers: matched to the true boxes, drawn for the report, or written as COCO JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.utils import draw_bounding_boxes

from raysearch.data.index import printable
from raysearch.data.reader import Pixels
from raysearch.data.split import Batches, to_float
from raysearch.evaluation.base import Result, result_of
from raysearch.evaluation.matches import Matches
from raysearch.store.manifest import DataFacts
from raysearch.tasks.detection.data.split import Size, Target, stacked
from raysearch.tasks.detection.matching import SIZES, Detections, match
from raysearch.tasks.pictures import as_png

SHOWN = 4
COLOURS = ("#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")  # Okabe and Ito


@torch.no_grad()
def detect(
    model: nn.Module, images: Tensor, sizes: Sequence[Size], originals: Sequence[Size]
) -> list[Detections]:
    """In pixels of the original images."""
    detections = []
    for found, size, original in zip(model(images, sizes), sizes, originals, strict=True):
        boxes, scores, labels = (found[name].cpu().numpy() for name in ("boxes", "scores", "labels"))
        scale = np.tile(np.divide(original, size)[::-1], 2)
        detections.append(Detections(boxes * scale, scores.astype(np.float32), labels))
    return detections


def detect_targets(model: nn.Module, images: Tensor, targets: Sequence[Target]) -> list[Detections]:
    return detect(model, images, [own.size for own in targets], [own.original for own in targets])


class MatchedDetections:
    """Each batch is matched as it comes, so that only the matches are held."""

    def __init__(self) -> None:
        self._parts: list[Matches] = []

    def add(self, model: nn.Module, images: Tensor, labels: list[Target]) -> None:
        self._parts.append(match(detect_targets(model, images, labels), [own.truth for own in labels]))

    def outcome(self) -> Matches:
        return Matches.joined(self._parts)

    def top_class_share(self) -> None:
        return None


def by_size(model: nn.Module, batches: Batches, names: Sequence[str]) -> Result:
    """The matches for each of COCO's sizes of object, and a picture of the first images."""
    parts: dict[str, list[Matches]] = {size: [] for size in SIZES}
    png = ""
    for images, targets in batches:
        png = png or _picture(model, images[:SHOWN], targets[:SHOWN], names)
        found = detect_targets(model, to_float(images), targets)
        for size, own in parts.items():
            own.append(match(found, [target.truth for target in targets], size))
    return result_of({size: Matches.joined(own) for size, own in parts.items()}, png=png)


@torch.no_grad()
def _picture(model: nn.Module, images: Tensor, targets: list[Target], names: Sequence[str]) -> str:
    """Above, the true boxes. Below, as many of the model's surest, since scores have no common scale."""
    answers = []
    for found, target in zip(model(to_float(images), [own.size for own in targets]), targets, strict=True):
        surest = found["scores"].argsort(descending=True)[: len(target.labels)]
        answers.append(replace(target, boxes=found["boxes"][surest], labels=found["labels"][surest]))
    rows = [torch.cat(list(with_boxes_drawn(images, own, names)), dim=2) for own in (targets, answers)]
    return as_png(torch.cat(rows, dim=1))


def as_coco_document(
    model: nn.Module, data: DataFacts, batches: Iterable[list[tuple[Path, tuple[Pixels, Size]]]]
) -> dict[str, list[dict[str, Any]]]:
    """The boxes in each file, in pixels of the upright image. Classes keep the ids of the data's JSON."""
    ids, device = data.category_ids or range(1, len(data.classes) + 1), next(model.buffers()).device
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for batch in batches:
        shown, originals = zip(*(own for _, own in batch), strict=True)
        found = detect(
            model, to_float(stacked(shown).to(device)), [own.shape[:2] for own in shown], originals
        )
        for (file, _), (height, width), detections in zip(batch, originals, found, strict=True):
            images.append(
                {"id": len(images) + 1, "file_name": printable(str(file)), "width": width, "height": height}
            )
            for box in detections.as_coco():
                keys = {"id": len(annotations) + 1, "image_id": len(images)}
                keys["category_id"] = ids[box.pop("category_id")]
                annotations.append(keys | box)
    categories = [{"id": number, "name": own} for number, own in zip(ids, data.classes, strict=True)]
    return {"images": images, "categories": categories, "annotations": annotations}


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
