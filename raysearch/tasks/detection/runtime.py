"""Detection's data, model, loss and score."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

import torch
from torch import Tensor, nn

from raysearch.augment import Augmenter
from raysearch.data import Dataset
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.preview import Preview
from raysearch.data.reader import readable_batches
from raysearch.data.split import Batches, Labels
from raysearch.errors import InputError
from raysearch.evaluation.base import Evaluation, Result
from raysearch.models.classifier import Shape
from raysearch.models.export import STATE_DICTS
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.spec.recipe import Model, Train
from raysearch.store.manifest import DataFacts
from raysearch.tasks.detection.augment import BoxAugmenter, without_padding
from raysearch.tasks.detection.data.dataset import prepare_boxes, preview_boxes
from raysearch.tasks.detection.data.layouts import check_source, files_read
from raysearch.tasks.detection.data.split import Target, render
from raysearch.tasks.detection.detector import Detector, build_detector, check_detector_name, load_detector
from raysearch.tasks.detection.predictions import write_coco
from raysearch.tasks.detection.scoring import (
    MatchedDetections,
    by_size,
    damaged_boxes,
    with_boxes_drawn,
)
from raysearch.tasks.pictures import Damaged
from raysearch.tasks.runtime import ScoreAccumulator, TaskRuntime, describe_decoding

CHUNK = 8
NO_LIBRARY = "`task: detection` needs pycocotools. In raysearch's folder, run: pip install '.[detection]'"


class BoxObjective(nn.Module):
    """A detector's own loss, as the module that the trainer calls."""

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, views: Sequence[Tensor], targets: Sequence[Target]) -> Tensor:
        sizes = tuple(target.size for target in targets)
        boxes = tuple(target.boxes for target in targets)
        labels = tuple(target.labels for target in targets)
        return self.model.loss(views[0], sizes, boxes, labels)


class Detection(TaskRuntime):
    """Its models are `Detector`s. A batch is padded to one shape, and its labels are a list of `Target`s."""

    allows_warps = False

    def __init__(self) -> None:
        if find_spec("pycocotools") is None:
            raise InputError(NO_LIBRARY)

    def check_source(self, settings: Data) -> None:
        check_source(settings)

    def files_read(self, source: str, settings: Data) -> set[str]:
        return files_read(source, settings)

    def prepare(
        self, settings: Data, *, download: bool = True, audit: bool = False, given: Given = NOTHING_GIVEN
    ) -> Dataset:
        return prepare_boxes(settings, download=download, audit=audit, given=given)

    def preview(self, settings: Data, *, audit: bool = False, given: Given = NOTHING_GIVEN) -> Preview:
        return preview_boxes(settings, audit=audit, given=given)

    def augmenter(self, configuration: Configuration, data: Dataset) -> Augmenter:
        return BoxAugmenter(configuration, data)

    def on_each_image(self, function: Callable[[Tensor], Tensor], images: Tensor, labels: Labels) -> Tensor:
        return without_padding(function, images, labels)

    def check_name(self, source: Model) -> None:
        check_detector_name(source)

    def build(
        self,
        configuration: Configuration,
        data: Dataset | DataFacts,
        *,
        download: bool = True,
        saved: Collection[str] = (),
    ) -> Detector:
        return build_detector(
            configuration.model, shape=data.shape, classes=len(data.classes), download=download, saved=saved
        )

    def place(self, model: Detector, source: Model, shape: Shape, device: torch.device) -> nn.Module:
        return self.place_reference(model, source, device)

    def load_reference(self, source: Model, data: Dataset, exported: bytes | None) -> nn.Module:
        return load_detector(source, shape=data.shape, names=data.classes)

    def adapt(self, reference: nn.Module, shape: Shape, outputs: list[int], interpolation: str) -> nn.Module:
        """A library's detector resizes for itself, so only its labels need to be matched."""
        assert isinstance(reference, Detector)
        reference.classes = torch.tensor([-1, *map(outputs.index, range(len(outputs)))])
        return reference

    def place_reference(self, reference: nn.Module, source: Model, device: torch.device) -> nn.Module:
        """Channels-last, unless it is the user's own code, which may count on the usual layout."""
        layout = torch.preserve_format if source.function else torch.channels_last
        placed: nn.Module = reference.to(device, memory_format=layout)  # type: ignore[call-overload]
        return placed

    def identity_beyond_weights(self, reference: nn.Module, source: Model) -> list[Any]:
        """Its anchors, and the class that each of its labels stands for."""
        assert isinstance(reference, Detector)
        return [source.retinanet.smallest_anchor, reference.classes.tolist()]

    def objective(
        self, model: Detector, train: Train, data: Dataset, jsd_weight: float, generator: torch.Generator
    ) -> nn.Module:
        return BoxObjective(model)

    def accumulator(self) -> ScoreAccumulator:
        return MatchedDetections()

    def chunk_size(self, shape: Shape) -> int:
        return CHUNK

    def measure(self, evaluation: Evaluation, model: nn.Module, batches: Batches, data: Dataset) -> Result:
        return by_size(model, batches, data.classes)

    def write_predictions(
        self,
        model: Detector,
        data: DataFacts,
        files: list[Path],
        out: TextIO,
        on_unreadable: Callable[[str], None],
    ) -> None:
        resize = partial(render, side=max(data.shape[1:]), bit_depth=data.bit_depth)
        batches = readable_batches(files, CHUNK, resize, on_unreadable)
        write_coco(model, data, batches, out)

    def check_export(self, ending: str) -> None:
        if ending not in STATE_DICTS:
            raise InputError("A detector is exported as a state dict. End the name in .safetensors or .pth.")

    def export_metadata(self, model: Detector, source: Model, data: DataFacts) -> dict[str, Any]:
        network: dict[str, Any] = {"num_classes": len(data.classes) + 1}
        if transform := getattr(model.network, "transform", None):
            names = ("min_size", "max_size", "image_mean", "image_std", "size_divisible")
            network |= {name: getattr(transform, name, None) for name in names}
        if sizes := getattr(getattr(model.network, "anchor_generator", None), "sizes", None):
            network["anchor_sizes"] = sizes
        steps = "resize the longer side with Pillow's bilinear filter, and the shorter in proportion, rounded"
        resizing = {
            "longer_side": max(data.shape[1:]),
            "other_sizes": steps,
            "layout": "a list of CHW images",
        }
        metadata = {
            "labels": "0 is the background, and 1 the first class",
            "network": network,
            "preprocessing": describe_decoding(data) | resizing,
        }
        if source.timm:
            metadata["retinanet"] = source.retinanet.model_dump()
        return metadata

    def damage_pictures(self, model: nn.Module, shown: Damaged) -> list[dict[str, Any]]:
        return damaged_boxes(model, shown)

    def with_labels_drawn(self, images: Tensor, labels: Labels) -> Tensor:
        return with_boxes_drawn(images, labels)
