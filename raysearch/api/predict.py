"""Answers for image files, from one of a run's models."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from PIL import Image

from raysearch.api.models import load_model
from raysearch.attacks.modes import exact_convolutions
from raysearch.errors import InputError
from raysearch.hardware import Hardware
from raysearch.results.lookup import find_model
from raysearch.results.run_state import RunState
from raysearch.tasks.runtime import task_runtime

NOT_PICTURES = {".pdf", ".eps", ".ps", ".h5", ".hdf", ".mpg", ".mpeg"}
"""Pillow lists these among its formats."""


def image_files(paths: Iterable[Path]) -> list[Path]:
    """Each file, and the images under each folder in sorted order. Hidden ones are passed over."""
    endings, files = Image.registered_extensions().keys() - NOT_PICTURES, []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = [] if path.is_dir() else [path]
        for folder, inner, names in os.walk(path):
            inner[:] = [name for name in inner if not name.startswith(".")]
            visible = (Path(folder, name) for name in names if not name.startswith("."))
            found += [file for file in visible if file.suffix.lower() in endings]
        if not found:
            raise InputError(f"{path} holds no images.")
        files += sorted(found)
    return files


def write_predictions(
    state: RunState, name: str, files: list[Path], out: TextIO, on_unreadable: Callable[[str], None]
) -> None:
    """Write a model's answers for these files, in its task's format. `name` is a family or a trial's id."""
    task, data = task_runtime(state.spec.task), state.manifest.data
    source = find_model(state, name).configuration.model
    model = task.place(load_model(state, name), source, data.shape, Hardware.here().device)
    with exact_convolutions():
        task.write_predictions(model, data, files, out, on_unreadable)
