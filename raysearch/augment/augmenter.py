"""A family's `augment` list, with the flip and the crop, as one call per training batch."""

import inspect
import random
from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor

from raysearch.augment.balance import balance_uint8
from raysearch.augment.draws import chance
from raysearch.augment.framing import flip_and_crop
from raysearch.augment.registry import FUNCTIONS
from raysearch.errors import InputError
from raysearch.spec.augment import Augmentation, AugMix, Bass, Custom, Cutout, OneOf
from raysearch.spec.code import resolve


class Augmenter:
    """Turns a uint8 batch into the views that a model trains on.

    Small images get the steps, then the flip and the crop. `large` ones, which the loader has
    cropped, get the flip and then the steps. `mean` holds the training set's channel means in [0, 1].
    """

    def __init__(
        self, steps: tuple[Augmentation, ...], *, mean: tuple[float, ...], flip: bool, crop: bool, large: bool
    ) -> None:
        self._mean, self._flip, self._crop, self._large = mean, flip, crop, large
        self._choices = random.Random(0)
        self._leading = steps[0] if steps and isinstance(steps[0], Bass) and not large else None
        self.leading_tau = self._leading.tau if self._leading else None
        """τ of a first step that is BaSS: the caller may balance its data once, with `balance_uint8`."""
        steps = steps[1:] if self._leading else steps
        weights = [step.jsd_weight if isinstance(step, AugMix) else 0.0 for step in steps]
        self.jsd_weight = max(weights, default=0.0)
        """The weight of the Jensen-Shannon loss. Above 0 there are three views."""
        fork = weights.index(self.jsd_weight) if self.jsd_weight else len(steps)
        self._shared = [self._bind(step) for step in steps[:fork]]
        self._mixing = [self._bind(step) for step in steps[fork:]]

    def reseed(self, seed: int) -> None:
        """Restart the choices of `one_of`, which are drawn on the host so that no GPU is waited for."""
        self._choices.seed(seed)

    def __call__(self, images: Tensor, generator: Generator, balanced: Tensor | None = None) -> list[Tensor]:
        """From uint8 N×C×H×W to float32 channels-last views in [0, 1]: one, or clean and two mixed.

        `balanced` is `balance_uint8(images, leading_tau)`. It saves time and changes nothing.
        """
        if self._leading:
            balanced = balance_uint8(images, self._leading.tau) if balanced is None else balanced
            images = torch.where(chance(self._leading.gamma, images, generator), balanced, images)
        if self._large:
            (images,) = flip_and_crop([images], generator, flip=self._flip, crop=False)
        views = [_apply(self._shared, images.float().div_(255), generator)]
        if self._mixing:
            views += [_apply(self._mixing, views[0], generator) for _ in range(2)]
        if not self._large:
            views = flip_and_crop(views, generator, flip=self._flip, crop=self._crop)
        return [view.contiguous(memory_format=torch.channels_last) for view in views]

    def _bind(self, step: Augmentation) -> Callable[..., Tensor]:
        if isinstance(step, OneOf):
            choices = [self._bind(choice) for choice in step.choices]
            return lambda images, generator: self._choices.choice(choices)(images, generator=generator)
        if isinstance(step, Custom):
            return _checked(step)
        parameters = step.model_dump(exclude={"jsd_weight"})
        if isinstance(step, Cutout):
            parameters["mean"] = self._mean
        return partial(FUNCTIONS[step.kind], **parameters)


def _apply(functions: list[Callable[..., Tensor]], images: Tensor, generator: Generator) -> Tensor:
    for function in functions:
        images = function(images, generator=generator)
    return images


def _checked(step: Custom) -> Callable[..., Tensor]:
    """The user's function, held to returning the kind of batch it was given."""
    function = resolve(step.function)
    try:
        inspect.signature(function).bind(None, generator=None, **step.parameters)
    except TypeError as error:
        arguments = ", ".join(["images", "generator", *step.parameters])
        raise InputError(f"`{step.function}` should take ({arguments}): {error}") from None

    def call(images: Tensor, generator: Generator) -> Tensor:
        result = function(images, generator=generator, **step.parameters)
        if not isinstance(result, Tensor) or _describe(result) != _describe(images):
            raise InputError(
                f"`{step.function}` returned {_describe(result)}; it should return {_describe(images)}"
            )
        return result

    return call


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)} on {value.device}"
    return f"a value of type {type(value).__name__}"
