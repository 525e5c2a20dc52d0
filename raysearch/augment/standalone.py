"""A configuration's augmentation as a transform for the user's own training loop."""

from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from raysearch.augment.augmenter import Augmenter
from raysearch.augment.inputs import check_images, restore_format
from raysearch.errors import InputError
from raysearch.spec import Configuration

NAME = "The transform"


class StandaloneAugmentation:
    """A callable that augments one image or a batch, and returns the same kind.

    Images may be PIL, uint8 or floats in [0, 1]. Labels passed as a second argument are returned with them.
    It draws from torch's global generator, as torchvision's transforms do, so each DataLoader worker has its
    own draws. It does not flip or crop.
    """

    def __init__(self, configuration: Configuration, mean: tuple[float, ...], classes: int) -> None:
        self.steps, self._mean, self._classes = configuration.augment, mean, classes
        self.augment_from = configuration.train.augment_from
        """The fraction of training, from 0 to 1, after which the run turned the augmentation on."""
        self._label = configuration.settings["augment"]

    def __call__(self, *inputs: Any) -> Any:
        images, *rest = inputs[0] if len(inputs) == 1 and isinstance(inputs[0], tuple | list) else inputs
        is_picture = isinstance(images, Image.Image)
        if is_picture:
            images = functional.pil_to_tensor(images if images.mode == "L" else images.convert("RGB"))
        check_images(images, NAME)
        if (
            images.is_cpu
            and images.is_floating_point()
            and not -1e-4 <= images.min() <= images.max() <= 1 + 1e-4
        ):
            raise InputError(f"{NAME} takes floats from 0 to 1. Put it before the normalisation.")
        result, labels = self._apply(images.as_subclass(Tensor), rest[0] if rest else None)
        if is_picture:
            result = functional.to_pil_image(result)
        elif isinstance(images, tv_tensors.TVTensor):
            result = tv_tensors.wrap(result, like=images)
        return (result, labels, *rest[1:]) if rest else result

    def _apply(self, images: Tensor, labels: Any) -> tuple[Tensor, Any]:
        augmenter, batch = self._augmenter, images[None] if images.ndim == 3 else images
        if augmenter.mixes_labels and (images.ndim == 3 or not isinstance(labels, Tensor)):
            raise InputError(f"{self._label} mixes labels, so call it on a batch: transform(images, labels).")
        seed = int(torch.randint(2**62, ()))
        augmenter.reseed(seed)
        generator = torch.Generator(batch.device).manual_seed(seed)
        views, labels = augmenter.labelled(
            batch.float() if batch.is_floating_point() else batch, labels, generator
        )
        return restore_format(views[-1], images).to(images.dtype).contiguous(), labels

    @cached_property
    def _augmenter(self) -> Augmenter:
        return Augmenter(
            self.steps, mean=self._mean, flip=False, crop=False, large=True, classes=self._classes
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the augmenter, whose closures cannot be pickled. A spawned worker builds its own."""
        return {name: value for name, value in vars(self).items() if name != "_augmenter"}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._label})"
