"""Classification's data, model, loss and score."""

import copy
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TextIO

import torch
from torch import Tensor, nn

from raysearch.attacks.modes import exact_convolutions
from raysearch.augment import Augmenter
from raysearch.data import Dataset, check, prepare
from raysearch.data.decode import Framing
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.preview import Preview, preview
from raysearch.data.reader import readable_batches
from raysearch.data.sources import files_read
from raysearch.data.split import Batches, Split
from raysearch.errors import InputError
from raysearch.evaluation.base import Evaluation, Result
from raysearch.evaluation.kinds.pictures import MistakesEvaluation
from raysearch.hardware import Hardware
from raysearch.models import Classifier, build_model, load_reference
from raysearch.models.classifier import InputResize, Shape
from raysearch.models.reference import Resize
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.spec.recipe import Model, Train
from raysearch.store.manifest import DataFacts
from raysearch.tasks.classification.checks import check_inputs, unseen_pixels
from raysearch.tasks.classification.features import SharedBackbone
from raysearch.tasks.classification.head import Head, head_names, head_of, last_layers
from raysearch.tasks.classification.initialize import initialize
from raysearch.tasks.classification.losses import Objective, WithFeatureLoss
from raysearch.tasks.classification.named_outputs import kept_outputs
from raysearch.tasks.classification.probe import features_of, fit_seconds, fit_to_images
from raysearch.tasks.classification.scoring import (
    AnswerAccumulator,
    flipped_images,
    worst_images,
    write_labels,
)
from raysearch.tasks.feature_targets import FeatureTargets
from raysearch.tasks.pictures import Damaged
from raysearch.tasks.runtime import Doubts, ScoreAccumulator, TaskRuntime


class Classification(TaskRuntime):
    """Its models are `Classifier`s, and its labels are N class numbers."""

    def check_source(self, settings: Data) -> None:
        check(settings)

    def files_read(self, source: str, settings: Data) -> set[str]:
        return files_read(source, settings)

    def prepare(
        self, settings: Data, *, download: bool = True, audit: bool = False, given: Given = NOTHING_GIVEN
    ) -> Dataset:
        return prepare(settings, download=download, audit=audit, given=given)

    def preview(self, settings: Data, *, audit: bool = False, given: Given = NOTHING_GIVEN) -> Preview:
        return preview(settings, audit=audit, given=given)

    def augmenter(self, configuration: Configuration, data: Dataset) -> Augmenter:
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
        if augmenter.mixes_labels:
            try:
                configuration.check_labels_may_mix()
            except ValueError as error:
                raise InputError(str(error)) from None
        return augmenter

    def build(
        self,
        configuration: Configuration,
        data: Dataset | DataFacts,
        *,
        download: bool = True,
        saved: Collection[str] = (),
    ) -> Classifier:
        matches_head = download and not data.has_former_models
        return build_model(
            configuration.model,
            shape=data.shape,
            classes=len(data.classes),
            mean=data.mean,
            std=data.std,
            train=configuration.train,
            download=download,
            saved=saved,
            kept_outputs=kept_outputs(configuration.model, data.classes) if matches_head else (),
            is_former=data.has_former_models,
        )

    def place(self, model: Classifier, source: Model, shape: Shape, device: torch.device) -> Classifier:
        """Convolutions are fastest channels-last, where a network's `.view` on a map or a weight can fail."""
        if source.name or _works_channels_last(model.body, shape):
            model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            return model
        model.body.register_forward_pre_hook(lambda _, inputs: _plain(*inputs))
        return model.to(device)

    def initialize(
        self, model: Classifier, configuration: Configuration, data: Dataset, hardware: Hardware
    ) -> None:
        initialize(model, configuration.train, data, hardware, is_trained=bool(configuration.model.weights))

    def fit_head(
        self, model: Classifier, configuration: Configuration, seed: int, data: Dataset, hardware: Hardware
    ) -> float:
        augmented = configuration if configuration.augment else None
        return fit_to_images(model, configuration.train, data, hardware, augmented, seed)

    def fit_seconds(self, model: Classifier, data: Dataset, rows: int) -> float:
        return fit_seconds(Head(last_layers(model, len(data.classes))[-1:]), rows)

    def head_and_backbone(
        self, model: Classifier, data: Dataset
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        of_head = head_names(model, head_of(model, data.shape, len(data.classes)))
        backbone = dict(model.state_dict())
        head = {name: backbone.pop(name) for name in sorted(of_head)}
        return head, backbone

    def feature_targets(self, model: Classifier, data: Dataset, hardware: Hardware) -> FeatureTargets:
        with exact_convolutions():  # As for the probe, whose features it then finds in the cache.
            backbone = SharedBackbone(model, data.shape, len(data.classes))
            features, labels = features_of(backbone, data, data.train, hardware)
        spread = features.var(0, correction=0).sum().clamp_min(1e-12)
        return FeatureTargets(labels, features, spread)

    def with_shared_backbone(self, model: Classifier, data: Dataset) -> nn.Module:
        return SharedBackbone(model, data.shape, len(data.classes))

    def input_size(self, model: nn.Module, shape: Shape) -> int:
        sizes = (layer.size for layer in model.modules() if isinstance(layer, InputResize | Resize))
        return int(min(next(sizes, shape[1:])))

    def export_metadata(self, model: Classifier, source: Model, data: DataFacts) -> dict[str, Any]:
        metadata = super().export_metadata(model, source, data)
        if size := model.resized_to:
            steps = (
                "a whole model does this itself, but before a state dict's network: after the crop, "
                f"torch.nn.functional.interpolate(images, {size}, mode='bicubic', antialias=True)"
            )
            metadata["preprocessing"] |= {"input_size": list(size), "to_input_size": steps}
        return metadata

    def model_warnings(self, model: Classifier, source: Model, shape: Shape) -> list[str]:
        return list(unseen_pixels(model, source, shape))

    def output_fault(self, model: nn.Module, images: Tensor, classes: int) -> str | None:
        shape = tuple(model(images).shape)
        return None if shape == (len(images), classes) else f"logits of shape {shape}"

    def load_reference(self, source: Model, data: Dataset, exported: bytes | None) -> nn.Module:
        return load_reference(
            source,
            shape=data.shape,
            classes=len(data.classes),
            mean=data.mean,
            std=data.std,
            exported=exported,
            is_former=data.has_former_models,
        )

    def place_reference(self, reference: nn.Module, source: Model, device: torch.device) -> nn.Module:
        """It keeps its weights' layout, and one of the user's gets its images in torch's usual one."""
        if source.function or source.file:
            reference = nn.Sequential(_PlainLayout(), reference).eval()
        return reference.to(device)

    def check_inputs(
        self, name: str, load: Callable[[], nn.Module], split: Split, data: Dataset, doubts: Doubts
    ) -> None:
        check_inputs(name, load(), split, data, doubts)

    def objective(
        self, model: Classifier, train: Train, data: Dataset, jsd_weight: float, generator: torch.Generator
    ) -> nn.Module:
        objective = Objective(model, train, jsd_weight, generator)
        if not train.feature_loss:
            return objective
        return WithFeatureLoss(objective, head_of(model, data.shape, len(data.classes)), train.feature_loss)

    def accumulator(self) -> ScoreAccumulator:
        return AnswerAccumulator()

    def measure(self, evaluation: Evaluation, model: nn.Module, batches: Batches, data: Dataset) -> Result:
        assert isinstance(evaluation, MistakesEvaluation)
        return {"details": {"images": worst_images(model, batches, evaluation.count)}}

    def damage_pictures(self, model: nn.Module, shown: Damaged) -> list[dict[str, Any]]:
        return flipped_images(model, shown)

    def write_predictions(
        self,
        model: Classifier,
        data: DataFacts,
        files: list[Path],
        out: TextIO,
        on_unreadable: Callable[[str], None],
    ) -> None:
        """Images are resized and cropped as the run's test images were."""
        framing = Framing.of(data)
        batches = readable_batches(files, self.chunk_size(data.shape), framing.render, on_unreadable)
        write_labels(model, data.classes, batches, out)


class _PlainLayout(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return _plain(images)


def _plain(images: Tensor) -> Tensor:
    """Not `.contiguous()`: grey images count as contiguous in both layouts, and would keep their strides."""
    return images.clone(memory_format=torch.contiguous_format)


def _works_channels_last(network: nn.Module, shape: Shape) -> bool:
    """Tried on a copy, in both modes and both directions. Whatever fails, the usual layout is safe."""
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            trial = copy.deepcopy(network)
            trial.to(memory_format=torch.channels_last)
            images = torch.empty(2, *shape, memory_format=torch.channels_last).uniform_().requires_grad_()
            trial.eval()(images)
            trial.train()(images).sum().backward()
    except Exception:
        return False
    return True
