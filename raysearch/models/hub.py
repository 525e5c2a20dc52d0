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
from typing import Any, cast

import torch
from torch import Tensor, nn

from raysearch.errors import InputError

SAVED_AS = "architecture"
"""The key beside a trial's weights that holds its `Architecture`, so that they load with no Hub or folder."""
BICUBIC = 3
"""Pillow's number for that filter, which is how a checkpoint names it."""


@dataclass(frozen=True)
class Architecture:
    """All that a checkpoint says besides its weights."""

    config: dict[str, Any]
    mean: list[float]
    std: list[float]
    """For pixels from 0 to 1."""
    size: int
    """The side of the images that it was tested on."""
    crop_fraction: float
    interpolation: str

    @property
    def patch_size(self) -> int:
        """1 for a network without patches."""
        patch = self.config.get("patch_size") or 1
        return int(max(patch) if isinstance(patch, list) else patch)

    @property
    def classes(self) -> list[str]:
        """In the order of its outputs."""
        labels = self.config.get("id2label") or {}
        return [str(labels[number]) for number in sorted(labels, key=int)]

    def as_tensor(self) -> Tensor:
        return torch.tensor(list(json.dumps(asdict(self), sort_keys=True).encode()), dtype=torch.uint8)


def architecture_of(name: str, saved: Collection[str] = ()) -> Architecture:
    """From a trial's `saved` weights, or else from the checkpoint."""
    if isinstance(saved, Mapping) and SAVED_AS in saved:
        return Architecture(**json.loads(saved[SAVED_AS].numpy().tobytes()))
    return _read_folder(name) if os.path.isabs(name) else _read_hub(name)


def _read_folder(name: str) -> Architecture:
    if not os.path.isfile(os.path.join(name, "config.json")):
        raise InputError(f"{name} has no config.json. Give the folder that `save_pretrained` wrote.")
    return _read(name)


def _read(name: str) -> Architecture:
    with _transformers() as library:
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        config = getattr(config, "vision_config", None) or config  # As of CLIP, which also reads text.
        try:
            processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
        except OSError:
            processor = {"image_mean": [], "image_std": [], "do_normalize": True}
    values = json.loads(config.to_json_string(use_diff=False))
    values.pop("_name_or_path", None)
    if "mask_ratio" in values:  # A masked autoencoder would hide most of each image.
        values["mask_ratio"] = 0.0
    mean, std = _normalisation(processor)
    return Architecture(values, mean, std, *_framing(processor, values))


_read_hub = cache(_read)


def _normalisation(processor: dict[str, Any]) -> tuple[list[float], list[float]]:
    """Empty if the checkpoint has no image processor."""
    white = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    given = [processor.get(key) for key in ("image_mean", "image_std")]
    if not processor.get("do_normalize") or None in given:
        given = [0.0, 1.0]
    mean, std = ((torch.tensor(own, dtype=torch.float64).flatten() / white).tolist() for own in given)
    return mean, std


def _framing(processor: dict[str, Any], config: dict[str, Any]) -> tuple[int, float, str]:
    def side(size: Any) -> int:
        return int(size.get("shortest_edge") or size.get("height") or 0) if size else 0

    resized = side(processor.get("size")) or config.get("image_size") or 224
    cropped = side(processor.get("crop_size")) if processor.get("do_center_crop") else 0
    fraction = cropped / resized if cropped else processor.get("crop_pct") or 1.0
    interpolation = "bicubic" if processor.get("resample") == BICUBIC else "bilinear"
    return cropped or resized, min(fraction, 1.0), interpolation


def from_transformers(
    name: str, architecture: Architecture, classes: int | None, pretrained: bool
) -> nn.Module:
    """The library's classifier, or its bare backbone under a linear layer if it has none for this network.

    Without `classes` it keeps the checkpoint's own head.
    """
    with _transformers() as library:
        config = library.AutoConfig.for_model(**architecture.config)
        config.num_labels = classes or config.num_labels
        has_classifier = type(config) in library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        kind = library.AutoModelForImageClassification if has_classifier else library.AutoModel
        if pretrained:
            network = _with_weights(kind, name, config, keeps_head=classes is None)
        else:
            network = kind.from_config(config, dtype=torch.float32)
    if "pixel_values" not in (parameters := inspect.signature(network.forward).parameters):
        raise InputError(f"{name} is no image model: it takes {next(iter(parameters))}.")
    if "interpolate_pos_encoding" in parameters:
        network.register_forward_pre_hook(_at_any_size, with_kwargs=True)
    if not has_classifier and classes is None:
        raise InputError(f"{name} is a backbone with no classes. Train it in a search, as a `model`.")
    built: nn.Module = network if has_classifier else WithHead(network, config.num_labels)
    return built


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
        parts = (each for each in network.named_modules() if isinstance(each[1], library.PreTrainedModel))
        name, model = next(parts, ("", None))
        if model is None:
            return saved
        prefix, kind = f"{name}." if name else "", cast(Any, type(model))
        own = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
        options = {"ignore_mismatched_sizes": True, "output_loading_info": True}
        try:
            loaded, report = kind.from_pretrained(
                None, config=deepcopy(model.config), state_dict=own, **options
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
    try:
        import transformers
    except ImportError:
        raise InputError(
            "This model needs transformers. In raysearch's folder, run: pip install '.[transformers]'"
        ) from None

    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
