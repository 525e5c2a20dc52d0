"""Labels for image files, from one of a run's models."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from raysearch.api.models import load_model
from raysearch.attacks.modes import exact_convolutions
from raysearch.data.decode import Framing
from raysearch.errors import InputError
from raysearch.evaluation.scoring import chunk_size, pixels
from raysearch.models.classifier import first_line
from raysearch.state import RunState
from raysearch.training.hardware import Hardware
from raysearch.training.layout import place

NOT_PICTURES = {".pdf", ".eps", ".ps", ".h5", ".hdf", ".mpg", ".mpeg"}
"""Pillow lists these among its formats."""


class Prediction(NamedTuple):
    path: str
    label: str
    probability: float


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


def predict(
    state: RunState, name: str | None, files: list[Path], on_unreadable: Callable[[str], None]
) -> Iterator[Prediction]:
    """Images are resized and cropped as the run's test images were. The model is loaded at once."""
    data, device = state.manifest.data, Hardware.here().device
    model = place(load_model(state, name), state.spec.model, data.shape, device)
    framing = Framing(*data.shape, data.crop_fraction)

    def read(file: Path) -> NDArray[np.uint8] | None:
        try:
            return framing.render(file.read_bytes())
        except Exception as error:
            on_unreadable(f"{file} cannot be read as an image ({first_line(error)}).")
            return None

    def label(batch: list[Path]) -> list[Prediction]:
        with ThreadPoolExecutor() as pool:
            readable = [
                (file, own) for file, own in zip(batch, pool.map(read, batch), strict=True) if own is not None
            ]
        if not readable:
            return []
        with torch.no_grad(), exact_convolutions():
            logits = model(pixels(torch.from_numpy(np.stack([own for _, own in readable])).to(device)))
        answers = zip(readable, logits.argmax(1).tolist(), logits.softmax(1).amax(1).tolist(), strict=True)
        return [Prediction(str(file), data.classes[answer], share) for (file, _), answer, share in answers]

    size = chunk_size(data.shape)
    return itertools.chain.from_iterable(label(files[at : at + size]) for at in range(0, len(files), size))
