"""Networks from `transformers`: on the Hugging Face Hub, or in a folder that `save_pretrained` wrote."""

import inspect
import json
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Self, cast

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from raysearch.errors import InputError
from raysearch.models.external import blaming
from raysearch.models.image_processor import measure_input
from raysearch.spec.recipe import Model
from raysearch.store.interface import ModelInput
from raysearch.upgrade import upgrade_architecture

SAVED_AS = "architecture"
"""The key beside a trial's weights that holds its `Architecture`, so that they load with no Hub or folder."""
CLASSIFIER = "ForImageClassification"
"""In the name of each of the library's classes that has a head for classification."""


@dataclass(frozen=True)
class Architecture:
    """All that a checkpoint says besides its weights."""

    config: dict[str, Any]
    input: ModelInput
    """What its image processor gives. Empty if it has none."""

    @property
    def _vision_config(self) -> dict[str, Any]:
        return self.config.get("vision_config") or self.config

    @property
    def image_size(self) -> object:
        return self._vision_config.get("image_size")

    @property
    def patch_size(self) -> int:
        """1 for a network without patches."""
        patch = self._vision_config.get("patch_size") or 1
        return int(max(patch) if isinstance(patch, list) else patch)

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order of its outputs. Empty if it has only the library's placeholders."""
        labels = self.config.get("id2label") or dict(enumerate(self.config.get("label_names") or ()))
        names = tuple(str(labels[number]) for number in sorted(labels, key=int))
        return () if all(name.startswith("LABEL_") for name in names) else names

    def as_tensor(self) -> Tensor:
        values = {"config": self.config, **asdict(self.input)}
        return torch.tensor(list(json.dumps(values, sort_keys=True).encode()), dtype=torch.uint8)

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Self:
        values = upgrade_architecture(json.loads(tensor.numpy().tobytes()))
        return cls(values.pop("config"), TypeAdapter(ModelInput).validate_python(values))


def architecture_of(name: str, saved: Collection[str] = ()) -> Architecture:
    """From a trial's `saved` weights, or else from the checkpoint."""
    if isinstance(saved, Mapping) and SAVED_AS in saved:
        return Architecture.from_tensor(saved[SAVED_AS])
    return _read_folder(name) if os.path.isabs(name) else _read_hub(name)


def former_weights(model: Model) -> dict[str, Tensor]:
    """What stands for `saved` weights, to build a new trial of a search that `has_former_models`."""
    if not (name := model.transformers):
        return {}
    read = _read_folder if model.folder else _read_hub
    with blaming(name):
        return {SAVED_AS: read(name, is_former=True).as_tensor()}


def _read_folder(name: str, *, is_former: bool = False) -> Architecture:
    if not os.path.isfile(os.path.join(name, "config.json")):
        raise InputError(f"{name} has no config.json. Give the folder that `save_pretrained` wrote.")
    return _read(name, is_former=is_former)


def _read(name: str, *, is_former: bool = False) -> Architecture:
    with _transformers() as library:
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if is_former or not any(CLASSIFIER in kind for kind in config.architectures or ()):
            config = getattr(config, "vision_config", None) or config  # As of CLIP, which also reads text.
    values = json.loads(config.to_json_string(use_diff=False))
    values.pop("_name_or_path", None)
    if "mask_ratio" in values:  # A masked autoencoder would hide most of each image.
        values["mask_ratio"] = 0.0
    processor = image_processor(name)
    if processor is None:
        return Architecture(values, ModelInput())
    if is_former:
        return Architecture(values, _listed_input(processor.to_dict()))
    return Architecture(values, measure_input(processor))


def _listed_input(settings: dict[str, Any]) -> ModelInput:
    """The mean and deviation that a processor's settings name, which is not all that some of them do."""
    white = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    listed = [settings.get("image_mean"), settings.get("image_std")]
    if not settings.get("do_normalize") or None in listed:
        listed = [0.0, 1.0]
    mean, std = (torch.tensor(values, dtype=torch.float64).flatten() / white for values in listed)
    return ModelInput(mean=tuple(mean.tolist()), std=tuple(std.tolist()))


_read_hub = cache(_read)


def image_processor(name: str) -> Any:
    """None if the checkpoint has none."""
    with _transformers() as library:
        try:
            return library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except OSError:
            return None


def from_transformers(
    name: str, architecture: Architecture, classes: int | None, pretrained: bool
) -> nn.Module:
    """The library's classifier, or its bare backbone under a linear layer if it has none for this network.

    Without `classes` it keeps the checkpoint's own head.
    """
    with _transformers() as library:
        config = library.AutoConfig.for_model(**architecture.config)
        if classes and classes != config.num_labels:
            config.num_labels = classes
        has_classifier = type(config) in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        kind = library.AutoModelForImageClassification if has_classifier else library.AutoModel
        if pretrained:
            network = _with_weights(kind, name, config, keeps_head=classes is None)
        else:
            network = kind.from_config(config, dtype=torch.float32)
    parameters = inspect.signature(network.forward).parameters
    if "pixel_values" not in parameters:
        raise InputError(f"{name} is no image model: it takes {next(iter(parameters))}.")
    if "interpolate_pos_encoding" in parameters:
        network.register_forward_pre_hook(_at_any_size, with_kwargs=True)
    if has_classifier:
        return cast(nn.Module, network)
    if classes is None:
        raise InputError(f"{name} is a backbone with no classes. Train it in a search, as a `model`.")
    return WithHead(network, config.num_labels)


def _with_weights(kind: Any, name: str, config: Any, *, keeps_head: bool) -> Any:
    network, report = kind.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=not keeps_head,
        output_loading_info=True,
        trust_remote_code=False,
    )
    missing = sorted(report["missing_keys"])
    if len(missing) > len(network.state_dict()) / 2:
        raise InputError(
            f"The weights of {name} do not fit its config.json: {missing[0]} and more are missing."
        )
    if missing and keeps_head:
        raise InputError(f"{name} has no trained {missing[0]}. Train it in a search, as a `model`.")
    return network


def with_current_keys(network: nn.Module, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """`save_pretrained` writes some layers under older names, which only `from_pretrained` knows.

    The library's model may be all of `network` or a part. What does not fit is kept, to be reported.
    """
    if "transformers" not in sys.modules or network.state_dict().keys() <= saved.keys():
        return saved
    with _transformers() as library, torch.random.fork_rng(devices=[]):
        parts = network.named_modules()
        from_library = ((name, part) for name, part in parts if isinstance(part, library.PreTrainedModel))
        name, model = next(from_library, ("", None))
        if model is None:
            return saved
        prefix = f"{name}." if name else ""
        of_model = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
        try:
            loaded, report = cast(Any, type(model)).from_pretrained(
                None,
                config=deepcopy(model.config),
                state_dict=of_model,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        except Exception:  # A subclass may need other arguments. Its keys are then compared as they are.
            return saved
    renamed = {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}
    renamed |= {key: torch.empty(shape) for key, shape, _ in report["mismatched_keys"]}
    renamed |= {key: torch.empty(0) for key in report["unexpected_keys"]}
    others = {key: value for key, value in saved.items() if not key.startswith(prefix)}
    return others | {prefix + key: value for key, value in renamed.items()}


def _at_any_size(network: nn.Module, inputs: Any, keywords: dict[str, Any]) -> Any:
    return inputs, keywords | {"interpolate_pos_encoding": True}


class WithHead(nn.Module):
    """A linear layer on the mean of a backbone's last tokens, or of its last feature map."""

    def __init__(self, backbone: Any, classes: int) -> None:
        super().__init__()
        config = backbone.config
        self.backbone = backbone
        self.classifier = nn.Linear(getattr(config, "hidden_size", None) or config.hidden_sizes[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        last = self.backbone(images).last_hidden_state
        logits: Tensor = self.classifier(last.mean((2, 3)) if last.ndim == 4 else last.mean(1))
        return logits


@contextmanager
def _transformers() -> Iterator[Any]:
    """The library, without its progress bars and its note that a new head is untrained."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # It would ask the Hub to convert a model.
    import transformers

    logging = transformers.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
