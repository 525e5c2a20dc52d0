"""From the models and the data that `audit` is given to a checked spec."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.spec import Spec, load_spec
from raysearch.spec.recipe import (
    BUILT_IN_MODELS,
    HUB,
    LOCAL_DIR,
    MODEL_FILES,
    MODEL_SOURCES,
    WIDE_RESNET,
    Model,
)
from raysearch.store.description import read_description, with_descriptions
from raysearch.upgrade import SavedRules

TORCHVISION = "torchvision:"
TRANSFORMERS = "transformers:"
WEIGHTS_ENDINGS = (".pth", ".pt", ".safetensors", ".ckpt")
Named = str | os.PathLike[str] | Mapping[str, Any]


def audit_spec(
    models: Sequence[Named],
    data: Named,
    *,
    weights: Sequence[str | os.PathLike[str]] = (),
    mean: Sequence[float | str] | None = None,
    std: Sequence[float | str] | None = None,
    bgr: bool | None = None,
    trust: bool = False,
    overrides: Iterable[str] = (),
) -> Spec:
    """There is one file of `weights` for each model, or several files for one model."""
    settings = [_settings(model) for model in models]
    if weights:
        settings = _with_weights(settings, weights)
    colours: dict[str, Any] = {"mean": mean and list(mean), "std": std and list(std), "bgr": bgr}
    colours = {key: value for key, value in colours.items() if value is not None}
    # Beside other tools' models, these settings are not meant for an export, which describes itself.
    exports = [model for model in settings if colours and _is_export(model)]
    if len(exports) == len(settings):
        exports = []

    references: dict[str, Any] = {}
    for number, model in enumerate(settings, 1):
        name = _name(model)
        if name in references:
            name = f"{name}_{number}"
        if model not in exports:
            model = model | colours
        if trust and model.get("file"):
            model = model | {"trusted": True}
        references[name] = model
    if not references:
        raise InputError("An audit needs at least one model.")
    if not isinstance(data, Mapping | str | os.PathLike):
        advice = "Give a path, a dict as under `data`, or a torch or Hugging Face Dataset"
        raise InputError(f"A {type(data).__name__} is no data source. {advice}.")
    source = dict(data) if isinstance(data, Mapping) else {"source": os.fspath(data)}
    name = f"audit_{next(iter(references))}" if len(references) == 1 else "audit"
    spec = with_descriptions(load_spec({"name": name, "data": source, "references": references}, overrides))
    if isinstance(rules := source.get("rules"), SavedRules):
        spec._saved_rules = int(rules)
    return spec


def _with_weights(
    models: list[dict[str, Any]], weights: Sequence[str | os.PathLike[str]]
) -> list[dict[str, Any]]:
    if len(models) == 1:
        models = models * len(weights)
    if len(models) != len(weights):
        raise InputError(f"There are {len(models)} models and {len(weights)} --weights. Give one for each.")
    return [model | {"weights": os.fspath(file)} for model, file in zip(models, weights, strict=True)]


def _is_export(settings: dict[str, Any]) -> bool:
    with contextlib.suppress(ValidationError):  # Loading the spec says what is wrong.
        return read_description(Model.model_validate(settings)) is not None
    return False


def _settings(model: Named) -> dict[str, Any]:
    if isinstance(model, Mapping):
        return dict(model)
    text = os.fspath(model)
    if text.lower().endswith(WEIGHTS_ENDINGS):
        raise InputError(
            f"{text} holds weights, and MODEL names their network: a timm name, torchvision:NAME or "
            f"module:function. For example: raysearch audit resnet18 --weights {text} --data photos"
        )
    if text.startswith(TORCHVISION):
        return {"torchvision": text.removeprefix(TORCHVISION)}
    if text.startswith(TRANSFORMERS):
        return {"transformers": text.removeprefix(TRANSFORMERS)}
    if os.path.isfile(os.path.join(text, "preprocessor_config.json")):
        return {"transformers": text}
    if text.lower().endswith(MODEL_FILES):
        return {"file": text}
    if ":" in text and not text.startswith((HUB, LOCAL_DIR)):
        return {"function": text}
    # A user's ResNet is a library's, as under `references`.
    is_built_in = (text in BUILT_IN_MODELS and not text.startswith("resnet")) or WIDE_RESNET.fullmatch(text)
    return {"name" if is_built_in else "timm": text}


def _name(settings: dict[str, Any]) -> str:
    if file := settings.get("weights") or settings.get("file"):
        name = PurePath(str(file)).stem
    else:
        name = next((str(settings[key]) for key in MODEL_SOURCES if key in settings), "")
    return re.sub(r"[^\w.+-]+", "_", name.rpartition("/")[2])[:60] or "model"
