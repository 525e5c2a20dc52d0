"""Apply a family's `augment` list, the horizontal flip and the crop to each training batch."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import functional

from raysearch.augment.balance import balance_uint8
from raysearch.augment.draws import chance, integers
from raysearch.augment.external import check_transform, checked_function, takes_labels
from raysearch.augment.layout import has_colour_planes, interleaved
from raysearch.augment.registry import FUNCTIONS
from raysearch.errors import InputError
from raysearch.spec.augment import Augmentation, Bass, Custom, Cutout, OneOf, Transform, leaves
from raysearch.spec.consistency import check_labels_stay, split_at_loss

BoundStep = Callable[[Tensor, Tensor, Generator], tuple[Tensor, Tensor]]
"""From images, labels and a generator to images and labels."""


class Augmenter:
    """Turns a uint8 batch into the views that a model trains on.

    Args:
        steps: The family's `augment` list.
        mean: The training set's channel means in [0, 1], with which Cutout fills its patch.
        flip: Whether to flip half of the images horizontally.
        crop: Whether to take a random crop of each zero-padded image.
        large: Whether the loader has cropped the images already. Large images get the flip and then the
            steps. Small ones get the steps, then the flip and the crop.
        consistency: The value of `train.consistency`.
        classes: The number of classes, which steps that mix labels need.
    """

    def __init__(
        self,
        steps: tuple[Augmentation, ...],
        *,
        mean: tuple[float, ...],
        flip: bool,
        crop: bool,
        large: bool,
        consistency: float = 0.0,
        classes: int = 1,
    ) -> None:
        self._mean, self._flip, self._crop, self._large, self._classes = mean, flip, crop, large, classes
        self._choices = random.Random(0)
        try:
            shared, separate, weight = split_at_loss(steps, consistency)
            check_labels_stay(separate, _mixes_labels)
        except ValueError as error:
            raise InputError(str(error)) from None
        self.jsd_weight = weight
        """The weight of the Jensen-Shannon loss. Above 0 there are three views."""
        self.mixes_labels = any(map(_mixes_labels, leaves(steps)))
        """Whether `labelled` returns class probabilities."""
        needs_single_batches = any(isinstance(step, Custom | Transform | OneOf) for step in steps)
        self.takes_many = bool(steps) and not needs_single_batches
        """Whether several batches may be augmented in one call. Not with `one_of`, which chooses once per
        call, nor with outside code, which may rely on the batch size."""
        self._leading: Bass | None = None
        if shared and isinstance(shared[0], Bass) and not large:
            self._leading = shared[0]
            shared = shared[1:]
        self.leading_tau = self._leading.tau if self._leading else None
        """τ of a first step that is BaSS: the caller may balance its data once, with `balance_uint8`."""
        self._shared = [self._bind(step) for step in shared]
        self._separate = [self._bind(step) for step in separate]
        self._unchecked_transforms = [step for step in leaves(steps) if isinstance(step, Transform)]

    def reseed(self, seed: int) -> None:
        """Seed the choices of `one_of`. They are drawn on the host, which avoids waiting for a GPU."""
        self._choices.seed(seed)

    def __call__(self, images: Tensor, generator: Generator, balanced: Tensor | None = None) -> list[Tensor]:
        """Augment uint8 N×C×H×W images into float32 channels-last views in [0, 1].

        There is one view or, with a consistency loss, a clean view and two augmented ones. `balanced` may be
        a precomputed `balance_uint8(images, leading_tau)`, which saves time and gives the same result.
        """
        dummy_labels = torch.arange(len(images), device=images.device) % self._classes
        return self.labelled(images, dummy_labels, generator, balanced)[0]

    def labelled(
        self, images: Tensor, labels: Any, generator: Generator, balanced: Tensor | None = None
    ) -> tuple[list[Tensor], Any]:
        """Return the views as `__call__` does, with labels: int64 N, or float32 N×K if `mixes_labels`."""
        # Check every transform on the first batch, so that one inside a `one_of` cannot fail late.
        for step in self._unchecked_transforms:
            check_transform(step.name, step.parameters, images.shape[1:])
        self._unchecked_transforms = []
        if self.mixes_labels:
            labels = functional.one_hot(labels, self._classes).float()
        if self._leading:
            if balanced is None:
                balanced = balance_uint8(images, self._leading.tau)
            images = torch.where(chance(self._leading.gamma, images, generator), balanced, images)
        if self._large:
            (images,) = flip_and_crop([images], generator, flip=self._flip, crop=False)
        if not images.is_floating_point():
            images = images.float().div_(255)  # `/ 255` would fill a second float tensor.
        first, labels = _apply_steps(self._shared, images, labels, generator)
        views = [first]
        if self._separate:
            views += [_apply_steps(self._separate, first, labels, generator)[0] for _ in range(2)]
        if not self._large:
            views = flip_and_crop(views, generator, flip=self._flip, crop=self._crop)
        return [view.contiguous(memory_format=torch.channels_last) for view in views], labels

    def _bind(self, step: Augmentation) -> BoundStep:
        if isinstance(step, OneOf):
            choices = [self._bind(choice) for choice in step.choices]
            return lambda images, labels, generator: self._choices.choice(choices)(images, labels, generator)
        function = checked_function(step) if isinstance(step, Custom) else self._built_in(step)
        if _mixes_labels(step):
            return lambda images, labels, generator: function(images, generator=generator, labels=labels)
        return lambda images, labels, generator: (function(images, generator=generator), labels)

    def _built_in(self, step: Augmentation) -> Callable[..., Any]:
        def call(images: Tensor, **arguments: Any) -> Any:
            parameters = step.in_pixels(min(images.shape[2:])).model_dump(exclude={"jsd_weight"})
            if isinstance(step, Cutout):
                parameters["mean"] = self._mean
            return FUNCTIONS[step.kind](images, **parameters, **arguments)

        return call


def _mixes_labels(step: Augmentation) -> bool:
    return takes_labels(step) if isinstance(step, Custom) else step.mixes_labels


def _apply_steps(
    steps: list[BoundStep], images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    for step in steps:
        images, labels = step(images, labels, generator)
    return images, labels


def _crop_padding(side: int) -> int:
    """Return the padding in pixels: 4 as is usual for CIFAR, and less for very small images."""
    return 4 if side >= 24 else side // 8


def flip_and_crop(
    views: list[Tensor], generator: Generator | None, *, flip: bool, crop: bool
) -> list[Tensor]:
    """Flip and shift each image at random, alike in all `views` (N×C×H×W), into channels-last tensors.

    The flip, the crop and the change of layout are a single gather.
    """
    first = views[0]
    count, channels, height, width = first.shape
    down, across = (_crop_padding(height), _crop_padding(width)) if crop else (0, 0)
    per_image = (count, 1, 1, 1)
    top = integers(2 * down + 1, per_image, first, generator)
    left = integers(2 * across + 1, per_image, first, generator)
    if not crop and len(views) == 1 and has_colour_planes(first):  # On a CPU, a gather is far slower.
        mirrored = chance(0.5, first, generator).flatten().tolist() if flip else None
        return [interleaved(first, mirrored)]

    rows = torch.arange(height, device=first.device)[:, None] + top
    columns = torch.arange(width, device=first.device) + left
    if flip:
        columns = torch.where(chance(0.5, first, generator), columns.flip(3), columns)
    source = (rows * (width + 2 * across) + columns).flatten(2).expand(-1, channels, -1)
    framed = [torch.empty_like(view, memory_format=torch.channels_last) for view in views]
    for view, target in zip(views, framed, strict=True):
        padded = functional.pad(view.detach(), (across, across, down, down))
        torch.gather(padded.flatten(2), 2, source, out=target.flatten(2))
    return framed
