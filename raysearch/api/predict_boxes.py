"""Boxes for image files, from one of a run's detectors."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from raysearch.api.models import load_model
from raysearch.api.predict import readable
from raysearch.attacks.modes import exact_convolutions
from raysearch.data.boxes.split import render, stacked
from raysearch.data.index import printable
from raysearch.evaluation.scoring import pixels
from raysearch.state import RunState
from raysearch.training.detection import CHUNK, detect, detection_task
from raysearch.training.hardware import Hardware


def predict_boxes(
    state: RunState, name: str | None, files: list[Path], on_unreadable: Callable[[str], None]
) -> dict[str, list[dict[str, Any]]]:
    """A COCO document, in pixels of each upright image. Classes keep the ids of the data's JSON."""
    data, device = state.manifest.data, Hardware.here().device
    model = detection_task().place(load_model(state, name), state.spec.model, data.shape, device)
    ids, side = data.category_ids or range(1, len(data.classes) + 1), max(data.shape[1:])
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for batch in readable(files, CHUNK, lambda content: render(content, side, data.bit_depth), on_unreadable):
        shown, originals = zip(*(own for _, own in batch), strict=True)
        with exact_convolutions():
            found = detect(
                model, pixels(stacked(shown).to(device)), [own.shape[:2] for own in shown], originals
            )
        for (file, _), (height, width), detections in zip(batch, originals, found, strict=True):
            images.append(
                {"id": len(images) + 1, "file_name": printable(str(file)), "width": width, "height": height}
            )
            for box in detections.as_coco():
                keys = {
                    "id": len(annotations) + 1,
                    "image_id": len(images),
                    "category_id": ids[box["category_id"]],
                }
                annotations.append(keys | box | keys)
    categories = [{"id": number, "name": own} for number, own in zip(ids, data.classes, strict=True)]
    return {"images": images, "categories": categories, "annotations": annotations}
