"""What a task provides once torch is loaded. Training and scoring know a task only through this."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TextIO

import safetensors.torch
import torch
from torch import Tensor, nn

from raysearch.augment import Augmenter
from raysearch.data import Dataset
from raysearch.data.decode import Framing
from raysearch.data.given import NOTHING_GIVEN, Given
from raysearch.data.preview import Preview
from raysearch.data.sources.listing import walk
from raysearch.data.split import Batches, Labels, Split
from raysearch.errors import InputError
from raysearch.evaluation.base import Evaluation, Result
from raysearch.evaluation.outcomes import PerImage
from raysearch.hardware import Hardware
from raysearch.models.classifier import Shape
from raysearch.models.reference import Adapted
from raysearch.models.sources import source_of
from raysearch.spec import Configuration
from raysearch.spec.data import Data, is_large
from raysearch.spec.recipe import Model, Train
from raysearch.spec.tasks import task_spec
from raysearch.store.manifest import DataFacts
from raysearch.store.weights import BACKBONE_KEY
from raysearch.tasks.feature_targets import FeatureTargets
from raysearch.tasks.pictures import Damaged

TaskModel = Any
"""A module that takes pixels in [0, 1], around its `network`."""


class Doubts(NamedTuple):
    """What nothing has told of a given model."""

    order: bool
    """Of its classes."""
    normalisation: bool
    channels: bool
    """Whether it takes red or blue first."""


class ScoreAccumulator(Protocol):
    """One model's answers under one condition, batch by batch."""

    def add(self, model: nn.Module, images: Tensor, labels: Labels) -> None:
        """`images` are float, in [0, 1]."""

    def outcome(self) -> PerImage:
        """How the model did on each image so far."""

    def top_class_share(self) -> float | None:
        """The share of images that got the commonest answer, where an image gets one answer."""


class TaskRuntime(ABC):
    """A task's data, model, loss, score, predictions, export and pictures.

    Methods that are not abstract suit a task whose images all have one shape.
    """

    allows_warps = True
    """Whether an image's labels still hold after a corruption has shifted and sheared it."""

    # Data

    @abstractmethod
    def check_source(self, settings: Data) -> None:
        """Refuse data that does not exist. It reads nothing."""

    def files_read(self, source: str, settings: Data) -> set[str]:
        """What a launch copies of `data.source` or of a shifted set. By default all of a folder."""
        return set(walk(Path(source))) if Path(source).is_dir() else {source}

    @abstractmethod
    def prepare(
        self, settings: Data, *, download: bool = True, audit: bool = False, given: Given = NOTHING_GIVEN
    ) -> Dataset:
        """Read, check and split the data. The result's `task` is this task's name."""

    def preview(self, settings: Data, *, audit: bool = False, given: Given = NOTHING_GIVEN) -> Preview:
        """What `plan` shows of the data. Override this to open only some of the images."""
        return Preview.of(self.prepare(settings, download=False, audit=audit, given=given))

    @abstractmethod
    def augmenter(self, configuration: Configuration, data: Dataset) -> Augmenter:
        """What turns a training batch into the views that the loss sees."""

    def on_each_image(self, function: Callable[[Tensor], Tensor], images: Tensor, labels: Labels) -> Tensor:
        """Apply a function of a batch, such as a corruption, to the images without any padding."""
        return function(images)

    # Model

    def check_name(self, source: Model) -> None:
        """Refuse a model that its library does not have. It downloads nothing."""
        source_of(source).check_name(source)

    @abstractmethod
    def build(
        self,
        configuration: Configuration,
        data: Dataset | DataFacts,
        *,
        download: bool = True,
        saved: Collection[str] = (),
    ) -> TaskModel:
        """The configuration's model, on the CPU and in training mode.

        Without `download` no weights are read, because the `saved` ones will be loaded into it.
        """

    def load_trained(self, configuration: Configuration, data: DataFacts, files: list[bytes]) -> TaskModel:
        """A trial's model from the files of its weights, on the CPU and in eval mode."""
        saved: dict[str, Tensor] = {}
        for content in files:
            saved |= safetensors.torch.load(content)
        saved.pop(BACKBONE_KEY, None)
        model = self.build(configuration, data, download=False, saved=saved)
        model.load_state_dict(saved)
        return model.eval()

    def place(self, model: TaskModel, source: Model, shape: Shape, device: torch.device) -> TaskModel:
        """Move a model from the CPU to the device, in the memory layout that suits it."""
        return model.to(device)

    def initialize(
        self, model: TaskModel, configuration: Configuration, data: Dataset, hardware: Hardware
    ) -> None:
        """Set the weights that start from the training images, before the first step."""
        return None

    def fit_head(
        self, model: TaskModel, configuration: Configuration, seed: int, data: Dataset, hardware: Hardware
    ) -> float:
        """Train under `train.freeze: backbone`, all at once. Returns the loss."""
        raise InputError(f"`train.freeze: backbone` does not apply to `task: {data.task}`.")

    def fit_seconds(self, model: TaskModel, data: Dataset, rows: int) -> float:
        """About how long `fit_head` takes on this many features, once it has them."""
        return 0.0

    def head_and_backbone(
        self, model: TaskModel, data: Dataset
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The state dict in two parts: what `fit_head` changes, and the rest."""
        return model.state_dict(), {}

    def feature_targets(self, model: TaskModel, data: Dataset, hardware: Hardware) -> FeatureTargets:
        """For `train.feature_loss`: those of every training image, on the device."""
        raise InputError(f"`train.feature_loss` does not apply to `task: {data.task}`.")

    def with_shared_backbone(self, model: TaskModel, data: Dataset) -> nn.Module:
        """For scoring a model whose backbone was frozen. It may reuse the work of others with that one."""
        scored: nn.Module = model
        return scored

    def input_size(self, model: nn.Module, shape: Shape) -> int:
        """The side of the images that the network gets, in the terms of `data.image_size`."""
        return max(shape[1:])

    def model_warnings(self, model: TaskModel, source: Model, shape: Shape) -> list[str]:
        """Sentences on how an untrained model fits images of this shape."""
        return []

    def output_fault(self, model: nn.Module, images: Tensor, classes: int) -> str | None:
        """What the model wrongly gives for this batch, such as `logits of shape (10,)`, if anything."""
        return None

    # Models that a run is given

    def load_reference(self, source: Model, data: Dataset, exported: bytes | None) -> nn.Module:
        """A model that was trained elsewhere, in eval mode. `exported` is the content of a `.pt2`."""
        raise InputError(f"`task: {data.task}` cannot score models that were trained elsewhere.")

    def adapt(self, reference: nn.Module, shape: Shape, outputs: list[int], interpolation: str) -> nn.Module:
        """Fit a reference of this shape to the data. `outputs` has its number for each of the classes."""
        return Adapted(reference, shape, outputs, interpolation)

    def place_reference(self, reference: nn.Module, source: Model, device: torch.device) -> nn.Module:
        return reference.to(device)

    def identity_beyond_weights(self, reference: nn.Module, source: Model) -> list[Any]:
        """Whatever changes a reference's answers and is not in its state dict."""
        return []

    def check_inputs(
        self, name: str, load: Callable[[], nn.Module], split: Split, data: Dataset, doubts: Doubts
    ) -> None:
        """Raise `InputError` if a given model clearly wants something else than it gets."""
        return None

    # Loss and score

    @abstractmethod
    def objective(
        self, model: TaskModel, train: Train, data: Dataset, jsd_weight: float, generator: torch.Generator
    ) -> nn.Module:
        """A module from a batch's views and labels to its loss. `jsd_weight` weighs the consistency loss."""

    @abstractmethod
    def accumulator(self) -> ScoreAccumulator:
        """A new one, to collect one model's answers."""

    def chunk_size(self, shape: Shape) -> int:
        """How many images are scored at once. Noise is drawn per chunk, so only the shape may decide this."""
        return 50 if is_large(*shape[1:]) else 250

    def measure(self, evaluation: Evaluation, model: nn.Module, batches: Batches, data: Dataset) -> Result:
        """One of the task's `own_evaluations` that reads a model's raw answers on the test images."""
        raise NotImplementedError(f"`task: {data.task}` cannot measure {evaluation}")

    # Predictions, export and pictures

    def write_predictions(
        self,
        model: TaskModel,
        data: DataFacts,
        files: list[Path],
        out: TextIO,
        on_unreadable: Callable[[str], None],
    ) -> None:
        """Write what `raysearch predict` prints. The model is on its device."""
        raise InputError(f"`task: {data.task}` cannot predict for image files.")

    def check_export(self, ending: str) -> None:
        """Refuse a file ending that this task's models cannot be written in."""
        return None

    def export_metadata(self, model: TaskModel, source: Model, data: DataFacts) -> dict[str, Any]:
        """For an export's description: how to feed the model, and what it takes to build it again."""
        return {"preprocessing": describe_decoding(data) | _describe_framing(Framing.of(data))}

    def damage_pictures(self, model: nn.Module, shown: Damaged) -> list[dict[str, Any]]:
        """Rows of the `damage` table: images that a corruption made the model fail on."""
        return []

    def with_labels_drawn(self, images: Tensor, labels: Labels) -> Tensor:
        """A uint8 batch as the report shows it."""
        return images


def task_runtime(name: str) -> TaskRuntime:
    """Imports the task, and with it the libraries that only it needs."""
    runtime: TaskRuntime = pkgutil.resolve_name(task_spec(name).runtime)()
    return runtime


def _describe_framing(framing: Framing) -> dict[str, Any]:
    side = framing.shorter_side
    if framing.fit == "squash":
        (width, height), _ = framing.resize_and_crop(framing.width, framing.height)
        steps = f"resize to a height of {height} px and a width of {width} px, whatever the proportions"
    else:
        steps = (
            f"resize the shorter side to {side} px, or to the least at which the crop fits, and the longer "
            "in proportion, rounded down"
        )
    steps += f", with Pillow's {framing.interpolation} filter, which antialiases and rounds to 8 bits; "
    if framing.crop_offset == "down":
        steps += "keep the centre, with the smaller half of an odd margin at the top and the left"
    else:
        steps += "keep the centre. torchvision's Resize and CenterCrop do exactly this to a PIL image"
    return {
        "resize": side,
        "crop": [framing.height, framing.width],
        "fit": framing.fit,
        "crop_offset": framing.crop_offset,
        "other_sizes": steps,
    }


def describe_decoding(data: DataFacts) -> dict[str, Any]:
    """How an image file becomes pixels, for an export's description."""
    steps = [
        "decode the file at its full size, and turn it upright by its EXIF orientation",
        "of a 16-bit image, keep the top 8 of its bit_depth bits; brighter pixels become 255",
        "lay transparent pixels over white, and convert to the channels with Pillow",
    ]
    return {
        "decoding": steps,
        "bit_depth": data.bit_depth,
        "interpolation": data.interpolation,
        "antialias": True,
    }
