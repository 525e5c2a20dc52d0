"""From models as a user names them to the spec of an audit."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from raysearch.errors import InputError
from raysearch.pipeline.descriptions import with_descriptions
from raysearch.spec import Spec, load_spec
from raysearch.spec.recipe import BUILT_IN_MODELS, HUB, LOCAL_DIR, WIDE_RESNET

TORCHVISION = "torchvision:"
WEIGHTS_ENDINGS = (".pth", ".pt", ".safetensors", ".ckpt")
Named = str | os.PathLike[str] | Mapping[str, Any]


def audit_spec(
    models: Sequence[Named],
    data: Named,
    *,
    weights: Sequence[str | os.PathLike[str]] = (),
    mean: Sequence[float | str] | None = None,
    std: Sequence[float | str] | None = None,
    trust: bool = False,
    overrides: Iterable[str] = (),
) -> Spec:
    """There is one file of `weights` for each model, or several files for one model."""
    settings = [_settings(model) for model in models]
    if weights:
        if len(settings) not in (1, len(weights)):
            raise InputError(
                f"There are {len(models)} models and {len(weights)} --weights. Give one for each."
            )
        settings *= len(weights) // len(settings)
        settings = [own | {"weights": os.fspath(file)} for own, file in zip(settings, weights, strict=True)]
    statistics = {key: list(values) for key, values in (("mean", mean), ("std", std)) if values is not None}
    references: dict[str, Any] = {}
    for number, own in enumerate(settings, 1):
        name = _name(own)
        if trust and own.get("file"):
            own = own | {"trusted": True}
        references[f"{name}_{number}" if name in references else name] = own | statistics
    if not references:
        raise InputError("An audit needs at least one model.")
    source = dict(data) if isinstance(data, Mapping) else {"source": os.fspath(data)}
    name = f"audit_{next(iter(references))}" if len(references) == 1 else "audit"
    return with_descriptions(load_spec({"name": name, "data": source, "references": references}, overrides))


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
    if text.endswith(".pt2"):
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
        name = next(
            (str(settings[key]) for key in ("timm", "torchvision", "function", "name") if key in settings), ""
        )
    return re.sub(r"[^\w.+-]+", "_", name.rpartition("/")[2])[:60] or "model"
