"""timm's networks: by name, from the Hugging Face Hub, or from a folder."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from raysearch.errors import InputError
from raysearch.models.downloads import file_of_url, files_of_repository
from raysearch.models.external import check_has_weights, timm_config
from raysearch.models.sources.base import ModelSource, Request
from raysearch.spec.recipe import HUB, LOCAL_DIR, Model
from raysearch.store.interface import Interface, ModelInput, ModelOutput

DEFAULTS: dict[str, Any] = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
"""Those of timm's `PretrainedCfg`."""


class Timm(ModelSource):
    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        return interface_in(timm_config(str(model)))

    def interface_of_module(self, module: nn.Module) -> Interface | None:
        """Without its size and classes, which fine-tuning may have changed unrecorded."""
        config = getattr(module, "pretrained_cfg", None)
        if not isinstance(config, Mapping) or not {"mean", "std"} <= config.keys():
            return None
        interface = interface_in(config)
        return replace(interface, input=interface.input.colours(), output=ModelOutput("logits"))

    def build(self, model: Model, request: Request) -> nn.Module:
        import timm

        config = timm_config(str(model))
        check_has_weights(model)
        size = request.shape[1:]
        options = {"img_size": size} if config.get("fixed_input_size") else {}
        try:
            network: nn.Module = timm.create_model(
                str(model), pretrained=request.pretrained, num_classes=request.classes, **options
            )
        except RuntimeError as error:
            trained_size = interface_in(config).input.size
            if options and trained_size and size != trained_size and "size mismatch" in str(error):
                raise InputError(
                    f"The weights of {model} fit only images of {trained_size[0]} px, and it would get "
                    f"{size[0]}×{size[1]}. Give the model `input_size: {min(trained_size)}`."
                ) from error
            raise
        return network

    def download(self, model: Model, *, with_weights: bool) -> list[Path]:
        import timm

        name = str(model)
        if name.startswith(LOCAL_DIR):
            return []
        config = timm_config(name)
        if with_weights:
            timm.create_model(name, pretrained=True)  # Only timm knows which of its files it prefers.
        if model.is_on_hub:
            return files_of_repository(name.removeprefix(HUB), with_weights=with_weights)
        if not with_weights or config.get("file") or config.get("state_dict"):
            return []
        if config.get("hf_hub_id"):
            return files_of_repository(config["hf_hub_id"], with_weights=True)
        return [file_of_url(config["url"])]

    def check_name(self, model: Model) -> None:
        if not model.is_on_hub:
            check_has_weights(model)


def interface_in(pretrained_config: Mapping[str, Any]) -> Interface:
    """As timm's own evaluation transform reads it."""
    config = DEFAULTS | {key: value for key, value in pretrained_config.items() if value is not None}
    channels, height, width = config["input_size"]
    taken = ModelInput(
        size=(height, width),
        channels=channels,
        fit="squash" if config.get("crop_mode") == "squash" else "crop",
        crop_fraction=min(width / math.floor(width / config["crop_pct"]), 1.0),
        interpolation=config["interpolation"],
        bgr=False,
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
    names = config.get("label_names") or ()
    if isinstance(names, Mapping):
        names = [names[number] for number in sorted(names, key=int)]
    return Interface(taken, ModelOutput("logits", tuple(map(str, names))), ("timm's configuration",))
