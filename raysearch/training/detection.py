"""The task of putting a box around each object."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms.v2 import functional
from torchvision.tv_tensors import BoundingBoxFormat

from raysearch.augment import Augmenter
from raysearch.augment.augmenter import BoundStep
from raysearch.augment.draws import chance
from raysearch.augment.padding import mirrored
from raysearch.augment.recombination import padded_apr
from raysearch.data import Dataset
from raysearch.data.boxes import Target, check_source, prepare_boxes, preview_boxes
from raysearch.data.boxes.drawing import with_boxes_drawn
from raysearch.data.boxes.split import Size
from raysearch.data.split import Labels
from raysearch.errors import InputError
from raysearch.models.classifier import Shape
from raysearch.models.detector import Detector, build_detector, check_detector_name, load_detector
from raysearch.spec import Configuration
from raysearch.spec.augment import Apr, Augmentation, OneOf, Transform
from raysearch.spec.recipe import Model
from raysearch.statistics.matches import Matches
from raysearch.statistics.matching import Detections, match
from raysearch.training.task import VisionTask

CHUNK = 8
NO_LIBRARY = "`task: detection` needs pycocotools. In raysearch's folder, run: pip install '.[detection]'"


class BoxAugmenter(Augmenter):
    """Flips each image with its boxes, and then applies steps that leave those in place.

    No step sees any padding: in a batch of several shapes, it is called once for each shape.
    """

    def __init__(self, configuration: Configuration, data: Dataset) -> None:
        steps = configuration.in_pixels(min(data.shape[1:])).augment
        super().__init__(steps, mean=data.mean, flip=False, crop=False, large=True)
        if self.mixes_labels:
            raise InputError(
                f"{configuration.settings['augment']} takes `labels`, and boxes cannot be mixed."
            )
        self._flips = configuration.train.flip

    def labelled(
        self, images: Tensor, labels: Labels, generator: torch.Generator, balanced: Tensor | None = None
    ) -> tuple[list[Tensor], Labels]:
        if self._flips:
            images, labels = images.clone(), list(labels)
            for at in chance(0.5, images, generator).flatten().nonzero().flatten().tolist():
                labels[at] = _flip(images[at], labels[at])
        return super().labelled(images, labels, generator)

    def __call__(
        self, images: Tensor, generator: torch.Generator, balanced: Tensor | None = None
    ) -> list[Tensor]:
        """The steps alone, since a flip needs the boxes. Each image is taken to fill the batch."""
        return super().labelled(images, [], generator)[0]

    def _bind(self, step: Augmentation) -> BoundStep:
        whole = super()._bind(step)
        if isinstance(step, OneOf):  # It chooses once a batch, among steps that are bound here.
            return whole

        def call(images: Tensor, targets: Labels, generator: torch.Generator) -> tuple[Tensor, Labels]:
            sizes = [target.size for target in targets]
            if all(size == images.shape[2:] for size in sizes):
                return whole(images, targets, generator)
            if isinstance(step, Apr):  # An image that is alone in its shape needs a partner too.
                return padded_apr(images, sizes, step.strength, step.probability, generator), targets

            def on_one_shape(alike: Tensor) -> Tensor:
                (height, width), least = alike.shape[2:], _least_side(step)
                if min(height, width) < least:
                    alike = mirrored(alike, max(height, least), max(width, least))
                return whole(alike, targets, generator)[0][..., :height, :width]

            return _on_each_image(on_one_shape, images, targets), targets

        return call


def _least_side(step: Augmentation) -> int:
    """torchvision's blur refuses an image that is thinner than half its kernel."""
    if isinstance(step, Transform) and step.name == "torchvision.GaussianBlur":
        return int(np.max(step.parameters["kernel_size"])) // 2 + 1
    return 1


def _flip(image: Tensor, target: Target) -> Target:
    """Changes the image in place."""
    width = target.size[1]
    image[..., :width] = functional.horizontal_flip(image[..., :width])
    boxes = functional.horizontal_flip_bounding_boxes(target.boxes, BoundingBoxFormat.XYXY, target.size)
    return replace(target, boxes=boxes)


class BoxObjective(nn.Module):
    def __init__(self, model: Detector, *_: object) -> None:
        super().__init__()
        self.model = model

    def forward(self, views: Sequence[Tensor], targets: Sequence[Target]) -> Tensor:
        sizes, boxes, labels = zip(*((own.size, own.boxes, own.labels) for own in targets), strict=True)
        return self.model.loss(views[0], sizes, boxes, labels)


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


def _on_each_image(function: Callable[[Tensor], Tensor], images: Tensor, targets: list[Target]) -> Tensor:
    """Those of one size go through it together."""
    result = images.clone()
    for height, width in dict.fromkeys(target.size for target in targets):
        alike = [at for at, target in enumerate(targets) if target.size == (height, width)]
        result[alike, :, :height, :width] = function(images[alike, :, :height, :width])
    return result


def _with_classes(detector: nn.Module, shape: Shape, outputs: list[int]) -> nn.Module:
    """A library's detector resizes for itself, so only its labels need to be matched."""
    assert isinstance(detector, Detector)
    detector.classes = torch.tensor([-1, *map(outputs.index, range(len(outputs)))])
    return detector


def _place(model: nn.Module, source: Model, device: torch.device) -> nn.Module:
    """Channels-last, unless it is the user's own code, which may count on the usual layout."""
    layout = torch.preserve_format if source.function else torch.channels_last
    placed: nn.Module = model.to(device, memory_format=layout)  # type: ignore[call-overload]
    return placed


@cache
def detection_task() -> VisionTask:
    if find_spec("pycocotools") is None:
        raise InputError(NO_LIBRARY)
    return VisionTask(
        check_source=check_source,
        prepare=prepare_boxes,
        preview=preview_boxes,
        check_name=check_detector_name,
        build=build_detector,
        load_reference=lambda model, data, _: load_detector(model, shape=data.shape, names=data.classes),
        adapt=_with_classes,
        place=lambda model, source, _, device: _place(model, source, device),
        place_reference=_place,
        augmenter=BoxAugmenter,
        objective=BoxObjective,
        tally=MatchedDetections,
        chunk_size=lambda _: CHUNK,
        on_each_image=_on_each_image,
        with_labels_drawn=with_boxes_drawn,
    )
