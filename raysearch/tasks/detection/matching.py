"""Detections against true boxes, matched by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.matches import DETECTION, OBJECT, THRESHOLDS, Matches

SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
"""COCO's ranges of area, in pixels of the original image."""
MOST_DETECTIONS = 100
"""For each image and class, as in COCO's headline figure."""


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
    """`truths` are each image's boxes, as `data.boxes` holds them. Only objects of this `size` count."""
    from pycocotools.cocoeval import COCOeval

    true, found = [_as_coco(boxes) for boxes in truths], [own.as_coco() for own in detections]
    labels = {box["category_id"] for boxes in (*true, *found) for box in boxes}
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_index(true, labels), _index(found, labels), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [SIZES[size]], [MOST_DETECTIONS]
        evaluation.evaluate()
    bits, rows, objects = 1 << np.arange(len(THRESHOLDS)), [], []
    for entry in sorted(filter(None, evaluation.evalImgs), key=lambda entry: entry["image_id"]):
        key = (entry["image_id"], entry["category_id"])
        marks = (entry["dtScores"], bits @ (entry["dtMatches"] > 0), bits @ entry["dtIgnore"])
        rows += [(*key, *own) for own in zip(*marks, strict=True)]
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

    boxes = [box | {"image_id": image} for image, own in enumerate(images) for box in own]
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": label} for label in labels],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    index.createIndex()
    return index
