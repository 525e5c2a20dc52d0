"""A detector's answers: matched to the true boxes, drawn for the report, or written as COCO JSON."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision.utils import draw_bounding_boxes

from raysearch.data.split import Batches, to_float
from raysearch.evaluation.base import Result, result_of
from raysearch.evaluation.matches import DETECTION, OBJECT, THRESHOLDS, Matches
from raysearch.tasks.detection.data.split import Size, Target
from raysearch.tasks.detection.drawing import COLOURS, panels
from raysearch.tasks.pictures import Damaged, as_png

SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
"""COCO's ranges of area, in pixels of the original image."""
MOST_DETECTIONS = 100
"""For each image and class, as in COCO's headline figure."""
SHOWN = 4


class Detections(NamedTuple):
    """Of one image."""

    corners: NDArray[np.float64]
    """M×4: left, top, right and bottom, in pixels of the original image."""
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]

    def as_coco(self) -> list[dict[str, Any]]:
        rows = zip(self.corners.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True)
        return [_coco_box(corners, label) | {"score": score} for corners, score, label in rows]


def match(detections: Sequence[Detections], truths: Sequence[NDArray[Any]], size: str = "all") -> Matches:
    """`truths` are each image's boxes, as a `BoxSplit` holds them. Only objects of this `size` count."""
    from pycocotools.cocoeval import COCOeval

    true = [_as_coco(boxes) for boxes in truths]
    found = [detected.as_coco() for detected in detections]
    labels = {box["category_id"] for boxes in (*true, *found) for box in boxes}
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_index(true, labels), _index(found, labels), "bbox")
        evaluation.params.areaRng = [SIZES[size]]
        evaluation.params.maxDets = [MOST_DETECTIONS]
        evaluation.evaluate()
    bits = 1 << np.arange(len(THRESHOLDS))
    rows = []
    objects = []
    for entry in sorted(filter(None, evaluation.evalImgs), key=lambda entry: entry["image_id"]):
        key = (entry["image_id"], entry["category_id"])
        marks = (entry["dtScores"], bits @ (entry["dtMatches"] > 0), bits @ entry["dtIgnore"])
        rows += [(*key, *row) for row in zip(*marks, strict=True)]
        objects += [key] * int((entry["gtIgnore"] == 0).sum())
    return Matches(len(truths), np.array(rows, DETECTION), np.array(objects, OBJECT))


def _coco_box(corners: Sequence[float], label: int) -> dict[str, Any]:
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    return {"category_id": label, "bbox": [left, top, width, height], "area": width * height, "iscrowd": 0}


def _as_coco(boxes: NDArray[Any]) -> list[dict[str, Any]]:
    """pycocotools ignores an object whose area is out of range, as VOC does a difficult one."""
    return [
        _coco_box(box["corners"].tolist(), int(box["label"]))
        | {"area": -1 if box["difficult"] else float(box["area"]), "iscrowd": int(box["crowd"])}
        for box in boxes
    ]


def _index(images: list[list[dict[str, Any]]], labels: set[int]) -> Any:
    """Not `loadRes`, which fails without detections. Ids count from 1, since 0 stands for no match."""
    from pycocotools.coco import COCO

    boxes = [box | {"image_id": image} for image, image_boxes in enumerate(images) for box in image_boxes]
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": label} for label in labels],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    index.createIndex()
    return index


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
    return detect(model, images, [target.size for target in targets], [target.original for target in targets])


class MatchedDetections:
    """Each batch is matched as it comes, so that only the matches are held."""

    def __init__(self) -> None:
        self._parts: list[Matches] = []

    def add(self, model: nn.Module, images: Tensor, labels: list[Target]) -> None:
        self._parts.append(match(detect_targets(model, images, labels), [target.truth for target in labels]))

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
        for size, size_parts in parts.items():
            size_parts.append(match(found, [target.truth for target in targets], size))
    return result_of({size: Matches.joined(size_parts) for size, size_parts in parts.items()}, png=png)


def _picture(model: nn.Module, images: Tensor, targets: list[Target], names: Sequence[str]) -> str:
    """Above, the true boxes. Below, the model's."""
    rows = [list(zip(images, boxes, strict=True)) for boxes in (targets, _surest(model, images, targets))]
    return as_png(panels(rows, names))


@torch.no_grad()
def _surest(model: nn.Module, images: Tensor, targets: Sequence[Target]) -> list[Target]:
    """As many of the model's surest boxes as each image has objects, since scores have no common scale."""
    answers = []
    for found, target in zip(
        model(to_float(images), [target.size for target in targets]), targets, strict=True
    ):
        surest = found["scores"].argsort(descending=True)[: len(target.labels)]
        answers.append(replace(target, boxes=found["boxes"][surest], labels=found["labels"][surest]))
    return answers


def damaged_boxes(model: nn.Module, shown: Damaged) -> list[dict[str, Any]]:
    """The model's boxes on an image, clean and corrupted, for the corruptions that cost this batch most."""
    truths = [target.truth for target in shown.labels]
    scores = {
        name: match(detect_targets(model, to_float(images), shown.labels), truths).mean()
        for name, images in shown.corrupted.items()
    }
    rows = []
    for number, name in enumerate(sorted(scores, key=scores.__getitem__)[:SHOWN]):
        at = number % len(truths)
        pair = torch.stack([shown.clean[at], shown.corrupted[name][at]])
        found = _surest(model, pair, [shown.labels[at]] * 2)
        picture = panels([list(zip(pair, found, strict=True))], shown.classes)
        rows.append({"corruption": name, "image": at, "png": as_png(picture)})
    return rows


def with_boxes_drawn(images: Tensor, targets: Sequence[Target]) -> Tensor:
    """Uint8 N×3×H×W on the CPU, white where it was padding."""
    drawn = torch.full(images.shape, 255, dtype=torch.uint8)
    for image, target, canvas in zip(images.cpu(), targets, drawn, strict=True):
        height, width = target.size
        labels = target.labels.tolist()
        image = image[:, :height, :width]
        if labels:
            colours = [COLOURS[label % len(COLOURS)] for label in labels]
            image = draw_bounding_boxes(image, target.boxes.cpu(), colors=colours, width=2)
        canvas[:, :height, :width] = image
    return drawn
