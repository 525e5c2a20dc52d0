"""Train, validation or test images, served as batches on a device."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raysearch.augment.layout import has_colour_planes, interleaved
from raysearch.data import gpu_cache
from raysearch.data.batch_keys import with_derived_key, with_key
from raysearch.data.cache import key_of
from raysearch.data.images import Rows
from raysearch.data.reader import Pixels, Reader
from raysearch.hardware import send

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
        """Images and labels from `start` to `stop`, in order, preprocessed for evaluation.

        Give each batch's images a key with `with_key`, so that trials share what is computed from them.
        """

    @abstractmethod
    def training_batches(
        self,
        order: Tensor,
        batch_size: int,
        device: Device,
        *,
        crop: bool,
        seed: int,
        workers: int,
        next_seeds: Sequence[int] = (),
    ) -> Iterator[tuple[Tensor, Labels, Tensor]]:
        """Images, labels and positions, following the positions in `order`, a CPU tensor.

        With `crop`, large images come as random resized crops that depend on `seed` and the position
        alone, so give each epoch its own seed. Given the next few epochs' `next_seeds`, one decoding of
        an image can serve them all.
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
        images, labels = self.on(device)
        start, stop, _ = slice(start, stop).indices(len(self))
        for first in range(start, stop, batch_size):
            batch = slice(first, min(first + batch_size, stop))
            yield with_key(images[batch], self.fingerprint, first), labels[batch]

    def training_batches(
        self,
        order: Tensor,
        batch_size: int,
        device: Device,
        *,
        crop: bool,
        seed: int,
        workers: int,
        next_seeds: Sequence[int] = (),
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        images, labels = self.on(device)
        order = send(order, device)
        for first in range(0, len(order), batch_size):
            positions = order[first : first + batch_size]
            yield images.index_select(0, positions), labels.index_select(0, positions), positions


@dataclass(frozen=True)
class _HeldImages:
    """A streamed split on a GPU, which each image joins when it is first read."""

    pixels: Tensor
    is_filled: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class StreamedSplit(Split):
    """Read batch by batch. The host's memory holds the index and a few batches."""

    reader: Reader
    large: bool
    cached: bool
    """Whether decoded images are kept in the cache folder and on a GPU, where they fit."""

    def reachable(self) -> bool:
        return self.reader.reachable()

    def batches(
        self, batch_size: int, device: Device, start: int = 0, stop: int | None = None, workers: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.arange(len(self))[start:stop]
        served = self.training_batches(order, batch_size, device, crop=False, seed=0, workers=workers)
        start, stop, _ = slice(start, stop).indices(len(self))
        for first, (images, labels, _) in zip(range(start, stop, batch_size), served, strict=True):
            yield with_key(images, self.reader.key, first), labels

    def training_batches(
        self,
        order: Tensor,
        batch_size: int,
        device: Device,
        *,
        crop: bool,
        seed: int,
        workers: int,
        next_seeds: Sequence[int] = (),
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        chosen = order.numpy()
        parts = [slice(first, first + batch_size) for first in range(0, len(order), batch_size)]
        batches = [chosen[part] for part in parts]
        labels = send(torch.from_numpy(self.labels[chosen]), device)
        positions = send(order, device)

        if crop and self.large:
            served = self._decoded(batches, device, workers, (seed, *next_seeds))
        elif held := self._held_on(torch.device(device)):
            served = self._through_gpu(held, batches, device, workers)
        else:
            served = self._decoded(batches, device, workers)
        for part, images in zip(parts, served, strict=True):
            yield images, labels[part], positions[part]

    def _decoded(
        self, batches: list[Rows], device: Device, workers: int, seeds: Sequence[int] = ()
    ) -> Iterator[Tensor]:
        for pixels in self.reader.decode(batches, workers, seeds, cached=self.cached):
            yield send(torch.from_numpy(pixels), device)

    def _held_on(self, device: torch.device) -> _HeldImages | None:
        """This split's place on a GPU. None on a CPU, or if it does not fit."""
        if not self.cached:
            return None
        held: _HeldImages | None = gpu_cache.recall(self.reader.key, device)
        shape = (len(self), *self.reader.framing.shape)
        if held is None and gpu_cache.has_room(math.prod(shape), device):
            with torch.inference_mode(False):  # It is filled in later calls too.
                pixels = torch.empty(shape, dtype=torch.uint8, device=device)
            held = _HeldImages(pixels, np.zeros(len(self), bool))
            gpu_cache.keep(self.reader.key, device, held, pixels.nbytes)
        return held

    def _through_gpu(
        self, held: _HeldImages, batches: list[Rows], device: Device, workers: int
    ) -> Iterator[Tensor]:
        """Batches that the GPU lacks are decoded ahead of the consumer, and then stay there."""
        lacking = {number: batch for number, batch in enumerate(batches) if not held.is_filled[batch].all()}
        decoded = self._decoded(list(lacking.values()), device, workers)
        for number, batch in enumerate(batches):
            positions = send(torch.from_numpy(batch), device)
            if number in lacking:
                held.pixels.index_copy_(0, positions, next(decoded))
                held.is_filled[batch] = True
            yield held.pixels.index_select(0, positions)


@lru_cache(maxsize=6)
def _placed(split: ResidentSplit, device: torch.device) -> tuple[Tensor, Tensor]:
    """Keyed by fingerprint, since Ray hands each task a new copy of the same split."""
    return _shared(split.pixels).to(device), _shared(split.labels).to(device)


def _shared(array: NDArray[Any]) -> Tensor:
    with warnings.catch_warnings():  # arrays in Ray's object store are read-only, and are only read
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def to_float(images: Tensor) -> Tensor:
    """From uint8 to float in [0, 1], channels-last."""
    if has_colour_planes(images):
        channels_last = interleaved(images)
    else:
        channels_last = images.contiguous(memory_format=torch.channels_last)
    pixels = channels_last.to(torch.float32, copy=True).div_(255)  # `/ 255` would fill a second tensor.
    return with_derived_key(pixels, images, "float")
