"""torchvision's classifiers."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import nn

from raysearch.models.classifier import Classifier
from raysearch.models.downloads import file_of_url
from raysearch.models.external import unknown_model
from raysearch.models.sources.base import ModelSource, Request
from raysearch.models.weights import transforms_input
from raysearch.spec.recipe import Model
from raysearch.store.interface import Interface, ModelInput, ModelOutput

AUXILIARY_HEADS = {"googlenet": "aux1.", "inception_v3": "AuxLogits."}
"""The models that have them, and how their keys start."""


class Torchvision(ModelSource):
    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        from torchvision import models

        self.check_name(model)
        weights = models.get_model_weights(str(model)).DEFAULT
        steps = weights.transforms()
        side = steps.crop_size[0]
        taken = ModelInput(
            size=(side, side),
            channels=3,
            fit="crop",
            crop_fraction=side / steps.resize_size[0],
            interpolation=steps.interpolation.value,
            bgr=False,
            mean=tuple(steps.mean),
            std=tuple(steps.std),
        )
        output = ModelOutput("logits", tuple(weights.meta["categories"]))
        return Interface(taken, output, ("torchvision's weights",))

    def build(self, model: Model, request: Request) -> nn.Module:
        from torchvision import models

        self.check_name(model)
        name = str(model)
        side = request.shape[1]
        options: dict[str, Any] = {} if request.classes is None else {"num_classes": request.classes}
        if is_transformer := name.startswith("vit_"):
            options["image_size"] = side
        if name in AUXILIARY_HEADS:
            options["aux_logits"] = any(AUXILIARY_HEADS[name] in key for key in request.saved)
            options["init_weights"] = True
            options["transform_input"] = transforms_input(model)
        network: Any = models.get_model(name, **options)

        # torchvision loads weights only into the original head and image size, so copy over what fits.
        if request.pretrained:
            published = models.get_model(name, weights="DEFAULT", progress=False).state_dict()
            if is_transformer:
                interpolate = models.vision_transformer.interpolate_embeddings
                published = interpolate(side, network.patch_size, published)
            state = network.state_dict()
            state |= {key: published[key] for key in state if published[key].shape == state[key].shape}
            network.load_state_dict(state)
        built: nn.Module = network
        return built

    def download(self, model: Model, *, with_weights: bool) -> list[Path]:
        from torchvision import models

        if not with_weights:
            return []
        weights = models.get_model_weights(str(model)).DEFAULT
        if not file_of_url(weights.url).exists():
            weights.get_state_dict(progress=False, check_hash=True)
        return [file_of_url(weights.url)]

    def check_name(self, model: Model) -> None:
        from torchvision import models

        if str(model) not in (names := models.list_models(models)):
            raise unknown_model("torchvision", str(model), names)

    def add_buffers(self, classifier: Classifier, model: Model, saved: Collection[str]) -> None:
        """A trial's weights say if it had `transform_input`. Formats 1 and 2 trained without it."""
        if str(model) not in AUXILIARY_HEADS or not transforms_input(model) or model.pretrained:
            return
        if saved and "transform_input" not in saved:
            classifier.network.transform_input = False  # type: ignore[assignment]
        else:
            classifier.register_buffer("transform_input", torch.tensor(True))
