"""A run's trained models and picked augmentations, for use outside it."""

import contextlib
import os
import re
import warnings
from typing import Any, NamedTuple

from raysearch.augment.standalone import StandaloneAugmentation
from raysearch.data.decode import Framing
from raysearch.errors import ExportWarning, InputError, MissedZ
from raysearch.evaluation.loading import trained_model
from raysearch.models import export_model
from raysearch.models.export import STATE_DICTS, check_targets, export_ending
from raysearch.passwords import without_passwords
from raysearch.spec import code
from raysearch.spec.trial import Trial
from raysearch.state import RunState
from raysearch.state.lookup import find_model, overall_family
from raysearch.store.description import pack_identities
from raysearch.store.inputs import kept_modules
from raysearch.store.manifest import DataFacts
from raysearch.store.records import read_weights
from raysearch.training.task import TaskModel
from raysearch.training.tasks import task_named

FOLDERS = re.compile(r"(?<![\w.])/(?:[^/,()]+/)+")
"""The folders of an absolute path, which may be among the parameters of a user's own function."""


class Origin(NamedTuple):
    """Where a loaded model came from, so that an audit of it can read its description."""

    run: str
    trial_id: str


def load_model(state: RunState, name: str | None) -> TaskModel:
    """`name` is a family or a trial's id. None stands for the overall pick."""
    trial = _find(state, name)
    model = _load(state, trial)
    model.origin = Origin(without_passwords(state.folder.location), trial.trial_id)
    return model


def export(state: RunState, name: str | None, to: str | os.PathLike[str], *, force: bool = False) -> None:
    if export_ending(to) not in STATE_DICTS and state.spec.task == "detection":
        raise InputError("A detector is exported as a state dict. End the name in .safetensors or .pth.")
    check_targets(to, force=force)
    trial = _find(state, name)
    export_as(state, trial, _load(state, trial), to, force=force)


def export_as(
    state: RunState, trial: Trial, model: TaskModel, to: str | os.PathLike[str], *, force: bool = False
) -> None:
    """Write a model with the description of this trial."""
    data, source = state.manifest.data, state.spec.model
    settings = {
        key: FOLDERS.sub("", value) if isinstance(value, str) else value
        for key, value in trial.configuration.settings.items()
    }
    metadata: dict[str, Any] = {
        "trial_id": trial.trial_id,
        "model": str(source.without_paths(None)),
        "settings": settings,
    }
    if state.spec.task == "detection":
        metadata |= _of_detector(model, data) | (
            {"retinanet": source.retinanet.model_dump()} if source.timm else {}
        )
    else:
        metadata["preprocessing"] = _decoding(data) | _resizing(data)
    metadata["training_images"] = state.training_images() or _read_training_images(state)
    export_model(model, to, shape=data.shape, classes=data.classes, metadata=metadata, force=force)


def _read_training_images(state: RunState) -> str | None:
    """Formats 1 and 2 have no record of them, but their data may still be at hand."""
    with contextlib.suppress(InputError):
        dataset = task_named(state.spec.task).prepare(state.spec.data, download=False)
        if dataset.train.fingerprint == state.manifest.data.fingerprints["train"]:
            return pack_identities(dataset.trained_on)
    problem = (
        "The data of this earlier run has changed or gone, so the export cannot list its training images."
    )
    warnings.warn(f"{problem} Audit it only on images that are new.", ExportWarning, stacklevel=2)
    return None


def picked_augmentation(state: RunState, name: str | None) -> StandaloneAugmentation:
    configuration, data = _find(state, name).configuration, state.manifest.data
    _activate(state, list(configuration.functions))
    if configuration.train.adversarial or configuration.train.balance:
        warnings.warn(
            "Adversarial training and a BaSS layer are no augmentation, and are left out.", stacklevel=3
        )
    return StandaloneAugmentation(configuration, tuple(data.mean), len(data.classes))


def _decoding(data: DataFacts) -> dict[str, Any]:
    steps = [
        "decode the file at its full size, and turn it upright by its EXIF orientation",
        "of a 16-bit image, keep the top 8 of its bit_depth bits; brighter pixels become 255",
        "lay transparent pixels over white, and convert to the channels with Pillow",
    ]
    return {"decoding": steps, "bit_depth": data.bit_depth, "interpolation": "bilinear", "antialias": True}


def _resizing(data: DataFacts) -> dict[str, Any]:
    side = Framing(*data.shape, data.crop_fraction).shorter_side
    steps = (
        f"resize the shorter side to {side} px, or to the least at which the crop fits, and the longer in "
        "proportion, rounded down, with Pillow's bilinear filter, which antialiases and rounds to 8 bits; "
        "keep the centre. torchvision's Resize and CenterCrop do exactly this to a PIL image"
    )
    return {"resize": side, "crop": list(data.shape[1:]), "other_sizes": steps}


def _of_detector(model: TaskModel, data: DataFacts) -> dict[str, Any]:
    """What it takes to build the network again, and to feed it."""
    side, network = max(data.shape[1:]), model.network
    about: dict[str, Any] = {"num_classes": len(data.classes) + 1}
    if transform := getattr(network, "transform", None):
        names = ("min_size", "max_size", "image_mean", "image_std", "size_divisible")
        about |= {name: getattr(transform, name, None) for name in names}
    if sizes := getattr(getattr(network, "anchor_generator", None), "sizes", None):
        about["anchor_sizes"] = sizes
    steps = "resize the longer side with Pillow's bilinear filter, and the shorter in proportion, rounded"
    resize = _decoding(data) | {"longer_side": side, "other_sizes": steps, "layout": "a list of CHW images"}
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
