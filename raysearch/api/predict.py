"""Labels for image files, from one of a run's models."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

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
T = TypeVar("T")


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
    framing = Framing(*data.shape, data.crop_fraction, bit_depth=data.bit_depth)

    def label(batch: list[tuple[Path, NDArray[np.uint8]]]) -> list[Prediction]:
        with torch.no_grad(), exact_convolutions():
            logits = model(pixels(torch.from_numpy(np.stack([own for _, own in batch])).to(device)))
        answers = zip(batch, logits.argmax(1).tolist(), logits.softmax(1).amax(1).tolist(), strict=True)
        return [Prediction(str(file), data.classes[answer], share) for (file, _), answer, share in answers]

    batches = readable(files, chunk_size(data.shape), framing.render, on_unreadable)
    return itertools.chain.from_iterable(map(label, batches))


def readable(
    files: list[Path], size: int, render: Callable[[bytes], T], on_unreadable: Callable[[str], None]
) -> Iterator[list[tuple[Path, T]]]:
    """Batches of up to `size` files, each with its rendered image."""

    def read(file: Path) -> tuple[Path, T] | None:
        try:
            return file, render(file.read_bytes())
        except Exception as error:
            on_unreadable(f"{file} cannot be read as an image ({first_line(error)}).")
            return None

    for start in range(0, len(files), size):
        with ThreadPoolExecutor() as pool:
            batch = list(filter(None, pool.map(read, files[start : start + size])))
        if batch:
            yield batch
