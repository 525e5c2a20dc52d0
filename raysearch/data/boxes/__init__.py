"""Images with boxes around their objects: read from COCO, Pascal VOC or YOLO files, checked and served."""

from raysearch.data.boxes.dataset import prepare_boxes, preview_boxes
from raysearch.data.boxes.layouts import check_source
from raysearch.data.boxes.split import BoxSplit, Target

__all__ = ["BoxSplit", "Target", "check_source", "prepare_boxes", "preview_boxes"]
