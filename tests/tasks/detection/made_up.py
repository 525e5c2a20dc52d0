"""Coloured rectangles on grey, written in each layout; and pycocotools' own figures."""

import contextlib
import io
import json
from dataclasses import dataclass

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

COLOURS = {"blue": (0, 0, 255), "red": (255, 0, 0)}
CATEGORY_IDS = {"blue": 3, "red": 17}
SIZES = [(128, 96), (75, 100), (160, 160)]
MODEL = {"timm": "test_resnet", "retinanet": {"channels": 16}}


@dataclass
class Scene:
    name: str
    image: Image.Image
    boxes: list
    """Each is a class, and left, top, right and bottom."""


def scenes(count, seed=0):
    """Of three sizes. Every seventh has no object, and the others one in each half."""
    random, found = np.random.default_rng(seed), []
    for number in range(count):
        width, height = SIZES[number % len(SIZES)]
        pixels, boxes = random.integers(110, 146, (height, width, 3), np.uint8), []
        for start in () if number % 7 == 6 else (0, width // 2):
            name = list(COLOURS)[random.integers(2)]
            across, down = random.integers(width // 4, width // 2, 2).tolist()
            left, top = start + int(random.integers(width // 2 - across)), int(random.integers(height - down))
            pixels[top : top + down, left : left + across] = COLOURS[name]
            boxes.append((name, left, top, left + across, top + down))
        found.append(Scene(f"s{seed}_{number:03}", Image.fromarray(pixels), boxes))
    return found


def _save(scene, folder):
    folder.mkdir(parents=True, exist_ok=True)
    scene.image.save(folder / f"{scene.name}.png")


def write_coco(root, splits):
    """`splits` has the scenes by the name of their split, or by "" for a source without splits."""
    (root / "annotations").mkdir(parents=True)
    for split, own in splits.items():
        images, annotations = [], []
        for number, scene in reversed(list(enumerate(own))):
            _save(scene, root / (split or "images"))
            width, height = scene.image.size
            images.append(
                {"id": 5 * number, "file_name": f"{scene.name}.png", "width": width, "height": height}
            )
            for name, left, top, right, bottom in scene.boxes:
                keys = {"id": len(annotations) + 1, "image_id": 5 * number, "category_id": CATEGORY_IDS[name]}
                area = (right - left) * (bottom - top)
                annotations.append(
                    keys | {"bbox": [left, top, right - left, bottom - top], "area": area, "iscrowd": 0}
                )
        categories = [{"id": number, "name": name} for name, number in reversed(CATEGORY_IDS.items())]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (root / "annotations" / f"instances_{split or 'all'}.json").write_text(json.dumps(document))
    return root


def voc_xml(size, boxes, extra=""):
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{name}</name>{extra}{corners.format(*box)}</object>\n" for name, *box in boxes
    )
    sides = f"<width>{size[0]}</width><height>{size[1]}</height>"
    return f"<annotation>\n<size>{sides}</size>\n{objects}</annotation>"


def write_voc(root, splits):
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for split, own in splits.items():
        for scene in own:
            _save(scene, root / "JPEGImages")
            (root / "Annotations" / f"{scene.name}.xml").write_text(voc_xml(scene.image.size, scene.boxes))
        if split:
            (root / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(scene.name for scene in own))
    return root


def write_yolo(root, splits):
    for split, own in splits.items():
        (root / "labels" / split).mkdir(parents=True)
        for scene in own:
            _save(scene, root / "images" / split)
            lines = []
            for name, left, top, right, bottom in scene.boxes:
                box = np.divide(
                    [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], scene.image.size * 2
                )
                lines.append(" ".join([str(list(COLOURS).index(name)), *(f"{value:.6f}" for value in box)]))
            (root / "labels" / split / f"{scene.name}.txt").write_text("\n".join(lines))
    entries = "".join(f"{split}: images/{split}\n" for split in splits if split)
    (root / "data.yaml").write_text(f"{entries}names:\n  0: blue\n  1: red\n")
    return root


def coco_evaluation(truth, detections):
    """From a COCO document and a list of results, by pycocotools alone."""
    with contextlib.redirect_stdout(io.StringIO()):
        true = COCO()
        true.dataset = {"info": {}} | truth
        true.createIndex()
        evaluation = COCOeval(true, true.loadRes(detections) if detections else COCO(), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation
