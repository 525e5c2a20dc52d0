"""Augmenting and corrupting images that have boxes and padding."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional
from torchvision.tv_tensors import BoundingBoxFormat

from raysearch.augment import Augmenter
from raysearch.augment.augmenter import BoundStep
from raysearch.augment.draws import chance
from raysearch.augment.padding import mirrored
from raysearch.augment.recombination import padded_apr
from raysearch.data import Dataset
from raysearch.data.split import Labels
from raysearch.errors import InputError
from raysearch.spec import Configuration
from raysearch.spec.augment import Apr, Augmentation, OneOf, Transform
from raysearch.tasks.detection.data.split import Target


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
            images = images.clone()
            labels = list(labels)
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
                height, width = alike.shape[2:]
                least = _least_side(step)
                if min(height, width) < least:
                    alike = mirrored(alike, max(height, least), max(width, least))
                return whole(alike, targets, generator)[0][..., :height, :width]

            return without_padding(on_one_shape, images, targets), targets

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


def without_padding(function: Callable[[Tensor], Tensor], images: Tensor, targets: list[Target]) -> Tensor:
    """Apply a function of a batch to the images alone. Those of one size go through it together."""
    result = images.clone()
    for height, width in dict.fromkeys(target.size for target in targets):
        alike = [at for at, target in enumerate(targets) if target.size == (height, width)]
        result[alike, :, :height, :width] = function(images[alike, :, :height, :width])
    return result
