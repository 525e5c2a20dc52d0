"""Networks that others define: timm's, torchvision's and the user's own."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import nn

from raysearch.errors import InputError
from raysearch.models.classifier import PerChannel, Shape, first_line
from raysearch.spec.code import resolve
from raysearch.spec.recipe import Model


class LibraryNetwork(NamedTuple):
    """A network for three channels, with the normalisation of its pretrained weights if it has any."""

    network: nn.Module
    statistics: tuple[PerChannel, PerChannel] | None


def from_library(model: Model, shape: Shape, classes: int | None, download: bool) -> LibraryNetwork:
    """Build a timm or torchvision model. Without `classes` it keeps its own head."""
    with _blaming(str(model)):
        return (_from_timm if model.timm else _from_torchvision)(model, shape, classes, download)


def from_function(reference: str, classes: int) -> nn.Module:
    """Call the user's `module:function` with the number of classes."""
    function = resolve(reference)
    with _blaming(reference):
        network = function(classes)
    if not isinstance(network, nn.Module):
        raise InputError(f"{reference} returned a {type(network).__name__}; it should return an nn.Module")
    return network


def _from_timm(model: Model, shape: Shape, classes: int | None, download: bool) -> LibraryNetwork:
    import timm

    name = str(model)
    if not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    config = timm.get_pretrained_cfg(name)
    if model.pretrained and not (config and config.has_weights):
        raise InputError(f"timm has no pretrained weights for {name}")
    size = {"img_size": shape[1:]} if config and config.fixed_input_size else {}
    network = timm.create_model(name, pretrained=model.pretrained and download, num_classes=classes, **size)
    return LibraryNetwork(network, (config.mean, config.std) if model.pretrained else None)


def _from_torchvision(model: Model, shape: Shape, classes: int | None, download: bool) -> LibraryNetwork:
    from torchvision import models

    name = str(model)
    if name not in (names := models.list_models(models)):
        raise _unknown("torchvision", name, names)
    options: dict[str, Any] = {} if classes is None else {"num_classes": classes}
    if is_transformer := name.startswith("vit_"):
        options["image_size"] = shape[1]
    if name in ("googlenet", "inception_v3"):  # Their auxiliary heads would make the output a tuple.
        options |= {"aux_logits": False, "init_weights": True, "transform_input": model.pretrained}
    network = models.get_model(name, **options)
    if not model.pretrained:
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


def _unknown(library: str, name: str, names: list[str]) -> InputError:
    close = difflib.get_close_matches(name, names)
    advice = f"did you mean {' or '.join(close)}?" if close else f"see {library}'s list_models()"
    return InputError(f"{library} has no model `{name}`; {advice}")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Turn whatever external code raises, a failed download too, into a message that names the model."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"model {name} could not be built ({first_line(error)})") from error
