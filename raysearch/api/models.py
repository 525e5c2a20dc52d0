"""A run's trained models and picked augmentations, for use outside it: loading, exporting and predicting."""

import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from PIL import Image

from raysearch.attacks.modes import exact_convolutions
from raysearch.augment.standalone import StandaloneAugmentation
from raysearch.errors import ExportWarning, InputError, MissedZ
from raysearch.hardware import Hardware
from raysearch.models import export_model
from raysearch.models.export import check_targets, export_ending
from raysearch.passwords import without_passwords
from raysearch.pipeline.seen_images import seen_images
from raysearch.results.lookup import Original, find_model
from raysearch.results.run_state import RunState
from raysearch.spec import code
from raysearch.spec.trial import Trial
from raysearch.store.inputs import kept_modules
from raysearch.store.splits import SeenImages
from raysearch.store.weights import read_weights
from raysearch.tasks.runtime import TaskModel, task_runtime

FOLDERS = re.compile(r"(?<![\w.])/(?:[^/,()]+/)+")
"""The folders of an absolute path, which may be among the parameters of a user's own function."""
NOT_PICTURES = {".pdf", ".eps", ".ps", ".h5", ".hdf", ".mpg", ".mpeg"}
"""Pillow lists these among its formats."""
UNKNOWN_IMAGES = (
    "The data of this earlier run has changed or gone, so the export cannot list its training images. "
    "Audit it only on images that are new."
)


class Origin(NamedTuple):
    """Where a loaded model came from, so that an audit of it can read its description."""

    run: str
    trial_id: str


def load_model(state: RunState, name: str) -> TaskModel:
    """`name` is a family, a trial's id or `original`."""
    trial = _find(state, name)
    model = _load(state, trial)
    model.origin = Origin(without_passwords(state.folder.location), trial.trial_id)
    return model


def find_and_load(state: RunState, name: str) -> tuple[Trial, TaskModel]:
    trial = _find(state, name)
    return trial, _load(state, trial)


def export(state: RunState, name: str, to: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a family's pick, a trial or the original to a file."""
    task_runtime(state.spec.task).check_export(export_ending(to))
    check_targets(to, force=force)
    trial = _find(state, name)
    export_as(state, trial, _load(state, trial), to, force=force)


def export_as(
    state: RunState, trial: Trial, model: TaskModel, to: str | os.PathLike[str], *, force: bool = False
) -> None:
    """Write a model with the description of this trial."""
    data = state.manifest.data
    metadata = export_metadata(state, trial, model)
    seen = export_seen_images(state)
    export_model(model, to, shape=data.shape, classes=data.classes, metadata=metadata, seen=seen, force=force)


def export_metadata(state: RunState, trial: Trial, model: TaskModel) -> dict[str, Any]:
    """What an export's description says of its trial and its input. It names no folder of this machine."""
    source = trial.configuration.model
    settings = {}
    for key, value in trial.configuration.settings.items():
        if key != "model":
            settings[key] = FOLDERS.sub("", value) if isinstance(value, str) else value
    metadata = {"trial_id": trial.trial_id, "model": str(source.without_paths(None)), "settings": settings}
    return metadata | task_runtime(state.spec.task).export_metadata(model, source, state.manifest.data)


def export_seen_images(state: RunState) -> SeenImages | None:
    """For an export's private file. It warns if they are unknown."""
    seen = seen_images(state)
    if seen is None:
        warnings.warn(UNKNOWN_IMAGES, ExportWarning, stacklevel=3)
    return seen


def picked_augmentation(state: RunState, name: str) -> StandaloneAugmentation:
    """The augmentation of a family's pick, or of a trial."""
    configuration = _find(state, name).configuration
    data = state.manifest.data
    _activate(state, configuration.step_functions)
    if configuration.train.adversarial or configuration.train.balance:
        warnings.warn(
            "Adversarial training and a BaSS layer are no augmentation, and are left out.", stacklevel=3
        )
    return StandaloneAugmentation(configuration, tuple(data.mean), len(data.classes))


def _find(state: RunState, name: str) -> Trial:
    trial = find_model(state, name)
    picks = state.picks()
    missed = picks[(picks["family"] == name) & ~picks["meets_minimum"].astype(bool)]
    for pick in missed.itertuples():
        figures = f"its clean accuracy is {pick.clean_accuracy:.2%}, and Z is {pick.min_clean_accuracy:.2%}"
        warnings.warn(f"The pick of {name} missed Z: {figures}.", MissedZ, stacklevel=4)
    return trial


def _load(state: RunState, trial: Trial) -> TaskModel:
    task = task_runtime(state.spec.task)
    function = trial.configuration.model.function
    functions = [function] if function else []
    if isinstance(trial, Original):
        _activate(state, functions)
        return task.build(trial.configuration, state.manifest.data).eval()
    record = state.record(trial)
    assert record and record.weights
    if trial.trial_id in state.records.cleaned:
        raise InputError(
            f"`raysearch clean` removed this trial's weights. This trains it again: "
            f"raysearch evaluate {state.folder} --trial {trial.trial_id}"
        )
    _activate(state, functions)
    weights = read_weights(state.folder, record.trial_id, record.weights)
    return task.load_trained(trial.configuration, state.manifest.data, weights)


def _activate(state: RunState, functions: list[str]) -> None:
    """Make these importable as they were in training: from the user's folder, or from the run's copy."""
    if not functions:
        return
    places = (state.spec.code, kept_modules(state.folder))
    folders = [folder for folder in places if folder and code.collect(functions, folder)]
    if not folders:  # An installed module is in neither.
        folders = [state.spec.code or "."]
    for folder in folders:
        if all(code.code_digest(function, folder) == state.manifest.code[function] for function in functions):
            code.activate(code.collect(functions, folder), folder)
            return
    raise InputError(f"`{functions[0]}` has been edited since this model was trained.")


def image_files(paths: Iterable[Path]) -> list[Path]:
    """Each file, and the images under each folder in sorted order. Hidden ones are passed over."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = _images_under(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no images.")
        files += found
    return files


def _images_under(root: Path) -> list[Path]:
    endings = Image.registered_extensions().keys() - NOT_PICTURES
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        visible = (Path(folder, name) for name in names if not name.startswith("."))
        found += [file for file in visible if file.suffix.lower() in endings]
    return sorted(found)


def write_predictions(
    state: RunState, name: str, files: list[Path], out: TextIO, on_unreadable: Callable[[str], None]
) -> None:
    """Write a model's answers for these files, in its task's format. `name` is a family or a trial's id."""
    task = task_runtime(state.spec.task)
    data = state.manifest.data
    source = find_model(state, name).configuration.model
    model = task.place(load_model(state, name), source, data.shape, Hardware.here().device)
    with exact_convolutions():
        task.write_predictions(model, data, files, out, on_unreadable)
