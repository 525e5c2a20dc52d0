"""The task of giving each image one class."""

import torch
from torch import Tensor, nn

from raysearch.augment import Augmenter
from raysearch.data import Dataset, check, prepare
from raysearch.data.preview import preview
from raysearch.errors import InputError
from raysearch.models import build_model, load_reference
from raysearch.models.classifier import Shape
from raysearch.models.external import check_library_name
from raysearch.models.reference import Adapted
from raysearch.spec import Configuration
from raysearch.spec.configuration import WHOLE_LABELS
from raysearch.spec.data import is_large
from raysearch.spec.recipe import Model
from raysearch.statistics.per_image import PerImage
from raysearch.training.layout import place, place_reference
from raysearch.training.objectives import Objective
from raysearch.training.task import VisionTask


def predict(model: nn.Module, images: Tensor) -> Tensor:
    """The class of each image, or −1 where the logits are not finite."""
    logits = model(images)
    return torch.where(logits.isfinite().all(1), logits.argmax(1), -1)


class Answers:
    """They stay on the device until all are in."""

    def __init__(self) -> None:
        self._given: list[Tensor] = []
        self._expected: list[Tensor] = []

    def add(self, model: nn.Module, images: Tensor, labels: Tensor) -> None:
        self._given.append(predict(model, images))
        self._expected.append(labels)

    def outcome(self) -> PerImage:
        return (torch.cat(self._given) == torch.cat(self._expected)).cpu().numpy()

    def top_class_share(self) -> float:
        given = torch.cat(self._given).cpu()
        return int(given.unique(return_counts=True)[1].max()) / len(given)


def chunk_size(shape: Shape) -> int:
    """Noise and corruptions are drawn per chunk, so this depends on the image size alone."""
    return 50 if is_large(*shape[1:]) else 250


def _augmenter(configuration: Configuration, data: Dataset) -> Augmenter:
    train = configuration.train
    augmenter = Augmenter(
        configuration.in_pixels(min(data.shape[1:])).augment,
        mean=data.mean,
        flip=train.flip,
        crop=train.crop,
        large=data.large,
        consistency=train.consistency,
        classes=len(data.classes),
    )
    # The spec cannot tell whether a user's own function mixes labels.
    if augmenter.mixes_labels and configuration.needs_whole_labels:
        raise InputError(WHOLE_LABELS)
    return augmenter


def _load_reference(model: Model, data: Dataset, exported: bytes | None) -> nn.Module:
    statistics = {"mean": data.mean, "std": data.std}
    return load_reference(model, shape=data.shape, classes=len(data.classes), exported=exported, **statistics)


CLASSIFICATION = VisionTask(
    check_source=check,
    prepare=prepare,
    preview=preview,
    check_name=check_library_name,
    build=build_model,
    load_reference=_load_reference,
    adapt=Adapted,
    place=place,
    place_reference=place_reference,
    augmenter=_augmenter,
    objective=Objective,
    tally=Answers,
    chunk_size=chunk_size,
    on_each_image=lambda function, images, labels: function(images),
    with_labels_drawn=lambda images, labels: images,
)
