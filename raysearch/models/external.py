"""What classifiers and detectors share in building networks that others define."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from raysearch.errors import InputError, first_line
from raysearch.spec.code import resolve
from raysearch.spec.recipe import HUB, LOCAL_DIR, Model

FILES_STAY = (
    "Only Python modules and `weights` travel with a run. Give a checkpoint as `weights`, "
    "or put the file at the same path on every machine."
)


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


def check_has_weights(model: Model) -> None:
    """Refuse a name that timm lacks, or lacks the pretrained weights of."""
    has_weights = model.is_on_hub or timm_config(str(model)).get("has_weights", True)
    if model.pretrained and not model.weights and not has_weights:
        raise InputError(f"timm has no pretrained weights for {model}")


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
