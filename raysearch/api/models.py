"""A run's trained models and picked augmentations, for use outside it."""

import os
import warnings
from typing import Any

from raysearch.augment.standalone import StandaloneAugmentation
from raysearch.errors import InputError, MissedZ
from raysearch.evaluation.loading import trained_model
from raysearch.models import export_model
from raysearch.models.export import STATE_DICTS, export_ending
from raysearch.spec import code
from raysearch.spec.trial import Trial
from raysearch.state import RunState
from raysearch.state.lookup import find_model, overall_family
from raysearch.store.inputs import kept_modules
from raysearch.store.manifest import DataFacts
from raysearch.store.records import read_weights
from raysearch.training.task import TaskModel


def load_model(state: RunState, name: str | None) -> TaskModel:
    """`name` is a family or a trial's id. None stands for the overall pick."""
    return _load(state, _find(state, name))


def export(state: RunState, name: str | None, to: str | os.PathLike[str]) -> None:
    is_detector = state.spec.task == "detection"
    if export_ending(to) not in STATE_DICTS and is_detector:
        raise InputError("A detector is exported as a state dict. End the name in .safetensors or .pth.")
    trial, data = _find(state, name), state.manifest.data
    model = _load(state, trial)
    metadata = {
        "trial_id": trial.trial_id,
        "model": str(state.spec.model),
        "settings": trial.configuration.settings,
        "preprocessing": _resizing(data),
    }
    metadata |= _of_detector(model, data) if is_detector else {}
    export_model(model, to, shape=data.shape, classes=data.classes, metadata=metadata)


def picked_augmentation(state: RunState, name: str | None) -> StandaloneAugmentation:
    configuration, data = _find(state, name).configuration, state.manifest.data
    _activate(state, list(configuration.functions))
    if configuration.train.adversarial or configuration.train.balance:
        warnings.warn(
            "Adversarial training and a BaSS layer are no augmentation, and are left out.", stacklevel=3
        )
    return StandaloneAugmentation(configuration, tuple(data.mean), len(data.classes))


def _resizing(data: DataFacts) -> dict[str, Any]:
    _, height, width = data.shape
    side = round(min(height, width) / data.crop_fraction)
    numbers = {"resize": side, "crop": [height, width], "interpolation": "bilinear"}
    return numbers | {"other_sizes": f"resize the shorter side to {side} px (bilinear), keep the centre"}


def _of_detector(model: TaskModel, data: DataFacts) -> dict[str, Any]:
    """What it takes to build the network again, and to feed it."""
    side, network = max(data.shape[1:]), model.network
    about: dict[str, Any] = {"num_classes": len(data.classes) + 1}
    if transform := getattr(network, "transform", None):
        names = ("min_size", "max_size", "image_mean", "image_std", "size_divisible")
        about |= {name: getattr(transform, name, None) for name in names}
    if sizes := getattr(getattr(network, "anchor_generator", None), "sizes", None):
        about["anchor_sizes"] = sizes
    resize = {"longer_side": side, "interpolation": "bilinear", "layout": "a list of CHW images"}
    return {"labels": "0 is the background, and 1 the first class", "network": about, "preprocessing": resize}


def _find(state: RunState, name: str | None) -> Trial:
    name = overall_family(state) if name is None else name
    trial, picks = find_model(state, name), state.picks()
    for pick in picks[(picks["family"] == name) & ~picks["meets_minimum"].astype(bool)].itertuples():
        figures = f"its clean accuracy is {pick.clean_accuracy:.2%}, and Z is {pick.min_clean_accuracy:.2%}"
        warnings.warn(f"The pick of {name} missed Z: {figures}.", MissedZ, stacklevel=4)
    return trial


def _load(state: RunState, trial: Trial) -> TaskModel:
    spec, record = state.spec, state.record(trial)
    assert record and record.weights
    if trial.trial_id in state.records.cleaned:
        raise InputError(
            f"`raysearch clean` removed this trial's weights. This trains it again: "
            f"raysearch evaluate {state.folder} --trial {trial.trial_id}"
        )
    _activate(state, [spec.model.function] if spec.model.function else [])
    return trained_model(
        spec.model,
        trial.configuration.train,
        state.manifest.data,
        read_weights(state.folder, record.trial_id, record.weights),
    )


def _activate(state: RunState, functions: list[str]) -> None:
    """Make these importable as they were in training: from the user's folder, or from the run's copy."""
    if not functions:
        return
    folders = [folder for folder in (state.spec.code, kept_modules(state.folder)) if folder]
    # An installed module is in neither folder.
    for folder in [folder for folder in folders if code.collect(functions, folder)] or [
        state.spec.code or "."
    ]:
        if all(code.code_digest(function, folder) == state.manifest.code[function] for function in functions):
            return code.activate(code.collect(functions, folder), folder)
    raise InputError(f"`{functions[0]}` has been edited since this model was trained.")
