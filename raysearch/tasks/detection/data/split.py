"""Images that keep their shape, served in batches with their boxes."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional

from raysearch.data.batch_keys import with_key
from raysearch.data.decode import as_seen, open_image
from raysearch.data.images import Content
from raysearch.data.reader import BATCHES_AHEAD, Pixels, Reader
from raysearch.data.split import Device, Split
from raysearch.hardware import send

Size = tuple[int, int]
"""Height and width."""
MIN_SIDE = 8
"""A sliver is stretched to this many pixels, which the corruptions need."""


@dataclass(frozen=True)
class Target:
    """One image of a batch. It lies at the top left, and the rest is padding that no detector sees."""

    size: Size
    """After the resize."""
    boxes: Tensor
    """Float32 M×4 corners at that size, to train on. Crowds are left out."""
    labels: Tensor
    """Int64 M, from 0."""
    original: Size
    truth: NDArray[Any]
    """Every box at the original size, of `BOX`, to score against."""

    @classmethod
    def of(cls, truth: NDArray[Any], original: Size, side: int) -> "Target":
        size = resized(original, side)
        single = truth[~truth["crowd"]]
        corners = torch.from_numpy(single["corners"].astype(np.float32))
        boxes, _ = functional.resize_bounding_boxes(corners, original, list(size))
        return cls(size, boxes, torch.from_numpy(single["label"].copy()), original, truth)

    def to(self, device: Device) -> "Target":
        return replace(self, boxes=send(self.boxes, device), labels=send(self.labels, device))


def resized(size: Size, side: int) -> Size:
    """With the longer side brought to `side`."""
    height, width = (max(round(length * side / max(size)), MIN_SIDE) for length in size)
    return height, width


def render(content: Content, side: int, bit_depth: int | None = None) -> tuple[Pixels, Size]:
    """The upright RGB image, H×W×3, with its longer side at `side`; and its size before."""
    image = as_seen(open_image(content), "RGB", bit_depth)
    original = image.height, image.width
    return np.asarray(image.resize(resized(original, side)[::-1], Image.Resampling.BILINEAR)), original


def stacked(images: Sequence[Pixels]) -> Tensor:
    """Uint8 N×3×H×W, channels-last. Padding mirrors each image."""
    height, width = (max(image.shape[axis] for image in images) for axis in (0, 1))
    padded = [
        np.pad(image, ((0, height - len(image)), (0, width - image.shape[1]), (0, 0)), "symmetric")
        for image in images
    ]
    return torch.from_numpy(np.stack(padded)).permute(0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class BoxSplit(Split):
    """Decoded batch by batch, with a list of `Target`s in place of labels.

    `labels` has each image's rarest class, which the splits were stratified by, or −1 if it has no object.
    """

    reader: Reader
    side: int
    boxes: NDArray[Any]
    """Of `BOX`, image by image. One array, so that Ray shares it between a node's workers."""
    starts: NDArray[np.int64]
    """Where each image's boxes begin, and where the last one's end."""
    originals: NDArray[np.int32]
    """N×2: each upright image's height and width."""

    def reachable(self) -> bool:
        return self.reader.reachable()

    def class_counts(self, classes: int) -> list[int]:
        return list(np.bincount(self.boxes["label"], minlength=classes).tolist())

    def first(self, count: int) -> Split:
        return replace(self, labels=self.labels[:count], origin=self.origin[:count])

    def batches(
        self, batch_size: int, device: Device, start: int = 0, stop: int | None = None, workers: int = 0
    ) -> Iterator[tuple[Tensor, list[Target]]]:
        order = torch.arange(len(self))[start:stop]
        served = self.training_batches(order, batch_size, device, crop=False, seed=0, workers=workers)
        for images, targets, positions in served:
            yield with_key(images, self.fingerprint, int(positions[0])), targets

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
    ) -> Iterator[tuple[Tensor, list[Target], Tensor]]:
        loaded = self._loaded(order.tolist(), workers, BATCHES_AHEAD * batch_size)
        for first in range(0, len(order), batch_size):
            positions = order[first : first + batch_size]
            images, targets = zip(*(next(loaded) for _ in range(len(positions))), strict=True)
            yield send(stacked(images), device), [target.to(device) for target in targets], positions

    def _loaded(self, positions: list[int], workers: int, ahead: int) -> Iterator[tuple[Pixels, Target]]:
        if not workers:
            yield from map(self._load, positions)
            return
        pending: deque[Future[tuple[Pixels, Target]]] = deque()
        with ThreadPoolExecutor(workers, thread_name_prefix="decode") as pool:
            for position in positions:
                pending.append(pool.submit(self._load, position))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def pixels(self, position: int) -> Pixels:
        """H×W×3."""
        return self.reader.resized(position, self._render)

    def _render(self, content: Content) -> Pixels:
        return render(content, self.side, self.reader.framing.bit_depth)[0]

    def _load(self, position: int) -> tuple[Pixels, Target]:
        height, width = self.originals[position].tolist()
        truth = self.boxes[self.starts[position] : self.starts[position + 1]]
        return self.pixels(position), Target.of(truth, (height, width), self.side)
