"""`transformers` checkpoints, which get the pixels of their own image processor."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from raysearch.errors import InputError
from raysearch.models.classifier import Classifier
from raysearch.models.downloads import files_of_repository
from raysearch.models.external import blaming
from raysearch.models.hub import SAVED_AS, Architecture, architecture_of, from_transformers, image_processor
from raysearch.models.image_processor import measure_input, processed
from raysearch.models.sources.base import ModelSource, Request
from raysearch.spec.recipe import Model
from raysearch.store.interface import Interface, ModelInput, ModelOutput


class Transformers(ModelSource):
    frames_own_weights = True
    frames_a_search = True
    has_preprocessing = True

    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        with blaming(str(model)):
            architecture = architecture_of(str(model), saved)
        taken = architecture.input
        if taken.size is None and not taken.mean and isinstance(side := architecture.image_size, int):
            taken = replace(taken, size=(side, side))
        origin = "its image processor" if taken.mean else "its config.json"
        return Interface(taken, ModelOutput("logits", architecture.classes), (origin,))

    def interface_of_module(self, module: nn.Module) -> Interface | None:
        """Its image processor is the one beside the checkpoint that it was loaded from."""
        config: Any = getattr(module, "config", None)
        if not type(config).__module__.startswith("transformers."):
            return None
        processor = image_processor(config.name_or_path) if config.name_or_path else None
        architecture = Architecture(config.to_dict(), measure_input(processor) if processor else ModelInput())
        origin = "its image processor" if processor else "its configuration"
        return Interface(architecture.input, ModelOutput("logits", architecture.classes), (origin,))

    def build(self, model: Model, request: Request) -> nn.Module:
        architecture = architecture_of(str(model), request.saved)
        if not (architecture.input.mean or model.mean) and model.is_trained:
            raise InputError(
                f"{model} has no preprocessor_config.json, so how it wants its pixels normalised is unknown. "
                "Save its image processor there too, or give the `mean` and `std` that it was trained with."
            )
        return from_transformers(str(model), architecture, request.classes, request.pretrained)

    def download(self, model: Model, *, with_weights: bool) -> list[Path]:
        if not model.is_on_hub:
            return []
        architecture = architecture_of(str(model), ())
        if with_weights:  # Only the library knows which of its files it prefers.
            from_transformers(str(model), architecture, classes=2, pretrained=True)
        return files_of_repository(str(model), with_weights=with_weights)

    def patch_size(self, model: Model, saved: Collection[str]) -> int:
        with blaming(str(model)):
            return architecture_of(str(model), saved).patch_size

    def add_buffers(self, classifier: Classifier, model: Model, saved: Collection[str]) -> None:
        classifier.register_buffer(SAVED_AS, architecture_of(str(model), saved).as_tensor())
        classifier.register_load_state_dict_pre_hook(_keep_architecture)  # type: ignore[no-untyped-call]

    def preprocess(self, model: Model, image: Image.Image) -> Tensor:
        return processed(image_processor(str(model)), image)


def _keep_architecture(classifier: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """The saved text, as another version wrote it, may have another length than today's."""
    if prefix + SAVED_AS in state:
        state[prefix + SAVED_AS] = classifier.get_buffer(SAVED_AS)
