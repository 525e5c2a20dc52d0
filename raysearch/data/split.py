"""Train, validation or test images, served as batches on a device."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.data.cache import key_of
from raysearch.data.reader import Pixels, Reader

Device = torch.device | str
Labels = Any
"""A batch's: int64 N for classification, and a list of N `Target`s for detection. Both can be sliced."""
Batches = Iterable[tuple[Tensor, Labels]]
"""uint8 images N×C×H×W and their labels, on the models' device."""


@dataclass(frozen=True, eq=False)
class Split(ABC):
    """Images are uint8, N×C×H×W, and labels int64. Batches may share memory: never change them in place."""

    labels: NDArray[np.int64]
    origin: NDArray[np.int64]
    """Each image's position in the source's own split."""
    fingerprint: str
    """A digest of the images, labels, order and preprocessing, wherever the files lie."""

    def __len__(self) -> int:
        return len(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Split) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @property
    def resident(self) -> bool:
        return isinstance(self, ResidentSplit)

    def reachable(self) -> bool:
        """Whether this machine can read the images."""
        return True

    def class_counts(self, classes: int) -> list[int]:
        return list(np.bincount(self.labels, minlength=classes).tolist())

    def first(self, count: int) -> "Split":
        """Only the first images, to try something on."""
        images, labels = next(self.batches(count, "cpu", stop=count))
        return ResidentSplit.of(images.numpy(), labels.numpy())

    def on(self, device: Device) -> tuple[Tensor, Tensor]:
        """All images and labels of a resident split, copied to a device once per process."""
        raise TypeError("a streamed split is read with batches() or training_batches()")

    @abstractmethod
    def batches(
        self, batch_size: int, device: Device, start: int = 0, stop: int | None = None, workers: int = 0
    ) -> Iterator[tuple[Tensor, Labels]]:
        """Images and labels from `start` to `stop`, in order, preprocessed for evaluation."""

    @abstractmethod
    def training_batches(
        self, order: Tensor, batch_size: int, device: Device, *, crop: bool, seed: int, workers: int
    ) -> Iterator[tuple[Tensor, Labels, Tensor]]:
        """Images, labels and positions, following the positions in `order`, a CPU tensor.

        With `crop`, large images come as random resized crops that depend on `seed` and the position
        alone, so give each epoch its own seed.
        """


@dataclass(frozen=True, eq=False)
class ResidentSplit(Split):
    """Stays on the device, where a batch is one indexing operation."""

    pixels: Pixels

    @classmethod
    def of(cls, pixels: Pixels, labels: NDArray[np.int64]) -> "ResidentSplit":
        """A few images that belong to no source."""
        return cls(labels, np.arange(len(labels)), key_of(pixels, pixels.shape, labels), pixels)

    def on(self, device: Device) -> tuple[Tensor, Tensor]:
        return _placed(self, torch.empty(0, device=device).device)  # `cuda` and `cuda:0` share one copy

    def batches(
        self, batch_size: int, device: Device, start: int = 0, stop: int | None = None, workers: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        images, labels = (tensor[start:stop] for tensor in self.on(device))
        for first in range(0, len(labels), batch_size):
            yield images[first : first + batch_size], labels[first : first + batch_size]

    def training_batches(
        self, order: Tensor, batch_size: int, device: Device, *, crop: bool, seed: int, workers: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        images, labels = self.on(device)
        order = send(order, device)
        for first in range(0, len(order), batch_size):
            positions = order[first : first + batch_size]
            yield images.index_select(0, positions), labels.index_select(0, positions), positions


@dataclass(frozen=True, eq=False)
class StreamedSplit(Split):
    """Decoded batch by batch. Memory holds the index and a few batches."""

    reader: Reader
    large: bool

    def reachable(self) -> bool:
        return self.reader.reachable()

    def batches(
        self, batch_size: int, device: Device, start: int = 0, stop: int | None = None, workers: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.arange(len(self))[start:stop]
        served = self.training_batches(order, batch_size, device, crop=False, seed=0, workers=workers)
        return ((images, labels) for images, labels, _ in served)

    def training_batches(
        self, order: Tensor, batch_size: int, device: Device, *, crop: bool, seed: int, workers: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        chosen = order.numpy()
        parts = [slice(first, first + batch_size) for first in range(0, len(order), batch_size)]
        labels, positions = send(torch.from_numpy(self.labels[chosen]), device), send(order, device)
        crop_seed = seed if crop and self.large else None
        decoded = self.reader.decode((chosen[part] for part in parts), workers, crop_seed)
        for part, pixels in zip(parts, decoded, strict=True):
            yield send(torch.from_numpy(pixels), device), labels[part], positions[part]


@lru_cache(maxsize=6)
def _placed(split: ResidentSplit, device: torch.device) -> tuple[Tensor, Tensor]:
    """Keyed by fingerprint, since Ray hands each task a new copy of the same split."""
    return _shared(split.pixels).to(device), _shared(split.labels).to(device)


def _shared(array: NDArray[Any]) -> Tensor:
    with warnings.catch_warnings():  # arrays in Ray's object store are read-only, and are only read
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def send(tensor: Tensor, device: Device) -> Tensor:
    """Copy without making the host wait for the GPU."""
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_float(images: Tensor) -> Tensor:
    """From uint8 to float in [0, 1], channels-last."""
    return images.contiguous(memory_format=torch.channels_last) / 255
