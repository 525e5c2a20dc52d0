"""Networks that others define: those of timm, torchvision and transformers, and the user's own."""

import difflib
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import nn

from raysearch.errors import InputError, first_line
from raysearch.models.classifier import PerChannel, Shape
from raysearch.models.hub import architecture_of, from_transformers
from raysearch.models.weights import transforms_input
from raysearch.spec.code import resolve
from raysearch.spec.recipe import HUB, LOCAL_DIR, Model

FILES_STAY = (
    "Only Python modules and `weights` travel with a run. Give a checkpoint as `weights`, "
    "or put the file at the same path on every machine."
)
USUAL_SHAPE = (3, 224, 224)
AUXILIARY_HEADS = {"googlenet": "aux1.", "inception_v3": "AuxLogits."}
"""The torchvision models that have them, and how their keys start."""


class LibraryNetwork(NamedTuple):
    """A network for three channels, with the normalisation of its library's weights if it has weights."""

    network: nn.Module
    statistics: tuple[PerChannel, PerChannel] | None


def from_library(
    model: Model, shape: Shape | None, classes: int | None, download: bool, saved: Collection[str] = ()
) -> LibraryNetwork:
    """A library's model. Without `classes` it keeps its own head, and without `shape` its size.

    `saved` are the keys of the weights that will be loaded into it.
    """
    download = download and not model.weights
    with blaming(str(model)):
        if model.timm:
            return _from_timm(model, shape, classes, download)
        if model.transformers:
            return _from_transformers(model, classes, download, saved)
        return _from_torchvision(model, shape or USUAL_SHAPE, classes, download, saved)


def network_shape(model: Model, shape: Shape, saved: Collection[str] = ()) -> Shape:
    """That of the images which the network gets, where the data's have this `shape`."""
    channels, height, width = shape
    if isinstance(model.input_size, int):
        scale = model.input_size / min(height, width)
        return channels, round(height * scale), round(width * scale)
    patch = 1
    if model.transformers:
        with blaming(str(model)):
            patch = architecture_of(model.transformers, saved).patch_size
    elif model.input_size == "auto" and (named := re.search(r"(?:patch|vit_[blh]_)(\d+)", str(model))):
        patch = int(named[1])
    return channels, patch * math.ceil(height / patch), patch * math.ceil(width / patch)


def from_function(reference: str, classes: int) -> nn.Module:
    """Call the user's `module:function` with the number of classes."""
    function = resolve(reference)
    with blaming(reference):
        network = function(classes)
    if not isinstance(network, nn.Module):
        raise InputError(f"{reference} returned a {type(network).__name__}; it should return an nn.Module")
    return network


def timm_config(name: str) -> dict[str, Any]:
    """timm's facts on a model's pretrained weights: their input size, crop, interpolation, mean and so on."""
    import timm

    with blaming(name):
        if name.startswith(HUB):
            return dict(timm.models.load_model_config_from_hf(name.removeprefix(HUB))[0])
        if name.startswith(LOCAL_DIR):
            from timm.models._hub import load_model_config_from_path

            return dict(load_model_config_from_path(name.removeprefix(LOCAL_DIR))[0])
        if not timm.is_model(name):
            raise unknown_model("timm", name, timm.list_models())
        config = timm.get_pretrained_cfg(name)
        return config.to_dict() | {"has_weights": config.has_weights} if config else {"has_weights": False}


def check_library_name(model: Model) -> None:
    """Building a model that its library does not list says what is wrong, and suggests other names."""
    if model.timm and not model.is_on_hub:
        import timm

        is_listed = timm.is_model_pretrained(model.timm) if model.pretrained else timm.is_model(model.timm)
    elif model.torchvision:
        from torchvision import models

        is_listed = model.torchvision in models.list_models(models)
    else:
        return
    if not is_listed:
        from_library(model, USUAL_SHAPE, 2, download=False)


def check_has_weights(model: Model) -> None:
    """Refuse a name that timm lacks, or lacks the pretrained weights of."""
    has_weights = model.is_on_hub or timm_config(str(model)).get("has_weights", True)
    if model.pretrained and not model.weights and not has_weights:
        raise InputError(f"timm has no pretrained weights for {model}")


def _from_timm(model: Model, shape: Shape | None, classes: int | None, download: bool) -> LibraryNetwork:
    import timm

    name, config = str(model), timm_config(str(model))
    check_has_weights(model)
    size = {"img_size": shape[1:]} if shape and config.get("fixed_input_size") else {}
    network = timm.create_model(name, pretrained=model.pretrained and download, num_classes=classes, **size)
    statistics = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    return LibraryNetwork(network, statistics if model.pretrained or model.weights else None)


def _from_transformers(
    model: Model, classes: int | None, download: bool, saved: Collection[str]
) -> LibraryNetwork:
    architecture = architecture_of(name := str(model), saved)
    if not (architecture.mean or model.mean) and model.is_trained:
        raise InputError(
            f"{name} has no preprocessor_config.json, so how it wants its pixels normalised is unknown. Save "
            "its image processor there too, or give the `mean` and `std` that it was trained with."
        )
    network = from_transformers(name, architecture, classes, model.pretrained and download)
    statistics = model.mean or architecture.mean, model.std or architecture.std
    return LibraryNetwork(network, statistics if statistics[0] else None)


def _from_torchvision(
    model: Model, shape: Shape, classes: int | None, download: bool, saved: Collection[str]
) -> LibraryNetwork:
    from torchvision import models

    name = str(model)
    if name not in (names := models.list_models(models)):
        raise unknown_model("torchvision", name, names)
    options: dict[str, Any] = {} if classes is None else {"num_classes": classes}
    if is_transformer := name.startswith("vit_"):
        options["image_size"] = shape[1]
    if name in AUXILIARY_HEADS:
        has_heads = any(AUXILIARY_HEADS[name] in key for key in saved)
        options |= {"aux_logits": has_heads, "init_weights": True, "transform_input": transforms_input(model)}
    network = models.get_model(name, **options)
    if not (model.pretrained or model.weights):
        return LibraryNetwork(network, None)

    # torchvision loads weights only into the original head and image size, so copy over what fits.
    weights = models.get_model_weights(name).DEFAULT
    if download:
        state = models.get_model(name, weights=weights, progress=False).state_dict()
        if is_transformer:
            state = models.vision_transformer.interpolate_embeddings(shape[1], network.patch_size, state)
        own = network.state_dict()
        network.load_state_dict(
            {key: state[key] if state[key].shape == own[key].shape else own[key] for key in own}
        )
    preprocessing = weights.transforms()
    return LibraryNetwork(network, (preprocessing.mean, preprocessing.std))


def unknown_model(library: str, name: str, names: list[str], what: str = "model") -> InputError:
    close = difflib.get_close_matches(name, names)
    advice = f"did you mean {' or '.join(close)}?" if close else f"see {library}'s list_models()"
    return InputError(f"{library} has no {what} `{name}`; {advice}")


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever external code raises, a failed download too, into a message that names the model."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        advice = f". {FILES_STAY}" if isinstance(error, FileNotFoundError) else ""
        raise InputError(f"model {name} could not be built ({first_line(error)}){advice}") from error
