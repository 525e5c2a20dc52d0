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

from raysearch.data.decode import as_seen, open_image, upright_size
from raysearch.data.images import Content
from raysearch.data.reader import BATCHES_AHEAD, Pixels, Reader
from raysearch.data.split import Device, Split, send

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
        size, single = resized(original, side), truth[~truth["crowd"]]
        corners = torch.from_numpy(single["corners"].astype(np.float32))
        boxes, _ = functional.resize_bounding_boxes(corners, original, list(size))
        return cls(size, boxes, torch.from_numpy(single["label"].copy()), original, truth)

    def to(self, device: Device) -> "Target":
        return replace(self, boxes=send(self.boxes, device), labels=send(self.labels, device))


def resized(size: Size, side: int) -> Size:
    """With the longer side brought to `side`."""
    height, width = (max(round(length * side / max(size)), MIN_SIDE) for length in size)
    return height, width


def render(content: Content, side: int) -> tuple[Pixels, Size]:
    """The upright RGB image, H×W×3, with its longer side at `side`; and its size before."""
    image = open_image(content)
    original = upright_size(image)[::-1]
    # JPEG decodes faster at a fraction of its size. At twice what is needed, the resize still antialiases.
    if (spare := max(original) // (2 * side)) >= 2:
        image.draft(None, (max(image.width // spare, 1), max(image.height // spare, 1)))
    small = as_seen(image, "RGB").resize(resized(original, side)[::-1], Image.Resampling.BILINEAR)
    return np.asarray(small), original


def stacked(images: Sequence[Pixels]) -> Tensor:
    """Uint8 N×3×H×W, channels-last. Padding mirrors each image, so that it adds no edge to its spectrum."""
    height, width = (max(image.shape[axis] for image in images) for axis in (0, 1))
    padded = [
        np.pad(own, ((0, height - len(own)), (0, width - own.shape[1]), (0, 0)), "symmetric")
        for own in images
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

    def reachable(self) -> bool:
        return self.reader.reachable()

    def class_counts(self, classes: int) -> list[int]:
        return list(np.bincount(self.boxes["label"], minlength=classes).tolist())

    def batches(
        self, batch_size: int, device: Device, start: int = 0, stop: int | None = None, workers: int = 0
    ) -> Iterator[tuple[Tensor, list[Target]]]:
        order = torch.arange(len(self))[start:stop]
        served = self.training_batches(order, batch_size, device, crop=False, seed=0, workers=workers)
        return ((images, targets) for images, targets, _ in served)

    def training_batches(
        self, order: Tensor, batch_size: int, device: Device, *, crop: bool, seed: int, workers: int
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

    def _load(self, position: int) -> tuple[Pixels, Target]:
        pixels, original = render(self.reader.content(position), self.side)
        truth = self.boxes[self.starts[position] : self.starts[position + 1]]
        return pixels, Target.of(truth, original, self.side)
