"""What a task provides, so that training and scoring know no kind of model. `spec.tasks` has its words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from raysearch.augment import Augmenter
from raysearch.data import Dataset
from raysearch.data.preview import Preview
from raysearch.data.split import Labels
from raysearch.models.classifier import Shape
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.spec.recipe import Model, Train
from raysearch.statistics.per_image import PerImage

TaskModel = Any
"""A `Classifier` or a `Detector`: a module that takes pixels in [0, 1], around its `network`."""


class Tally(Protocol):
    """One model's answers under one condition, batch by batch."""

    def add(self, model: nn.Module, images: Tensor, labels: Labels) -> None:
        """`images` are float, in [0, 1]."""

    def outcome(self) -> PerImage: ...

    def top_class_share(self) -> float | None:
        """The share of images that got the commonest answer, where an image gets one answer."""


@dataclass(frozen=True)
class VisionTask:
    check_source: Callable[[Data], None]
    """Refuses data that does not exist, and reads nothing."""
    prepare: Callable[..., Dataset]
    """Called as `data.prepare` is."""
    preview: Callable[..., Preview]
    check_name: Callable[[Model], None]
    """Refuses a model that its library does not have, and downloads nothing."""
    build: Callable[..., TaskModel]
    """Called as `build_model` is."""
    load_reference: Callable[[Model, Dataset, bytes | None], nn.Module]
    """The last argument is the content of a `.pt2`."""
    adapt: Callable[[nn.Module, Shape, list[int]], nn.Module]
    """Fits a reference of this shape to the data, given its number for each of the data's classes."""
    place: Callable[[TaskModel, Model, Shape, torch.device], TaskModel]
    place_reference: Callable[[nn.Module, Model, torch.device], nn.Module]
    augmenter: Callable[[Configuration, Dataset], Augmenter]
    objective: Callable[[TaskModel, Train, float, torch.Generator], nn.Module]
    """A module from a batch's views and labels to its loss. The float weighs the consistency loss."""
    tally: Callable[[], Tally]
    chunk_size: Callable[[Shape], int]
    """The images that are scored at once. Noise and corruptions are drawn per chunk."""
    on_each_image: Callable[[Callable[[Tensor], Tensor], Tensor, Labels], Tensor]
    """Applies a function of a batch to the images alone, without any padding."""
    with_labels_drawn: Callable[[Tensor, Labels], Tensor]
    """A uint8 batch as the report should show it."""
