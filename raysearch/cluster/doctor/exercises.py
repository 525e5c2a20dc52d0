"""Each piece of a search's work in miniature, with an answer that any device should give."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from raysearch import attacks
from raysearch.augment import Augmenter
from raysearch.augment.primitives import recolour, refilter, warp
from raysearch.corruptions import corrupt
from raysearch.data import Dataset, ResidentSplit
from raysearch.hardware import Hardware
from raysearch.spec import Configuration
from raysearch.spec.augment import AUGMENTATIONS, Augmentation
from raysearch.spec.corruptions import BUILT_IN_CORRUPTIONS
from raysearch.spec.recipe import Adversarial, Train
from raysearch.training.trainer import Trainer

CLASSES = 10
REQUIRED: dict[str, dict[str, Any]] = {
    "patch_gaussian": {"width": 9, "sigma": 0.5},
    "gaussian": {"sigma": 0.5},
    "cutout": {"width": 9},
    "transform": {"name": "torchvision.GaussianBlur", "kernel_size": 3},
}
"""The parameters that have no default."""
RECIPES: dict[str, dict[str, Any]] = {
    **{name: {"optimizer": name} for name in get_args(Train.model_fields["optimizer"].annotation)},
    **{
        name: {
            "adversarial": {"objective": name, "steps": 2, "eps": 1 / 255}
            | ({"width": 9} if name == "patch_pgd" else {})
        }
        for name in get_args(Adversarial.model_fields["objective"].annotation)
    },
    "accumulate": {"accumulate": 2},
    "balance": {"balance": {}},
    "dropblock": {"dropblock": 0.99},
    "mixed precision": {"precision": "auto"},
}


@dataclass(frozen=True)
class Exercise:
    """A small piece of work, as a function from a device to its answer."""

    kind: str
    name: str
    answer: Callable[[torch.device], Tensor]
    tolerance: float
    """For the mean absolute difference from the CPU's answer."""


def exercises() -> Iterator[Exercise]:
    half_a_level = 0.5 / 255
    for name, step in example_steps().items():
        yield Exercise("augmentation", name, partial(_augmented, step), half_a_level)
    for name in BUILT_IN_CORRUPTIONS:
        yield Exercise("corruption", name, partial(_corrupted, name), half_a_level)
    for attack in (attacks.pgd, attacks.cw, attacks.autoattack):
        yield Exercise("attack", attack.__name__, partial(_robust, attack), 1 / 16)  # One verdict of 16.
    for name, recipe in RECIPES.items():
        # The loss is about 2.3. An attack's start and DropBlock's blocks are each device's own draws.
        yield Exercise("training step", name, partial(_losses, recipe), 0.1)


def example_steps() -> dict[str, Augmentation]:
    return {kind: step(**REQUIRED.get(kind, {})) for kind, step in AUGMENTATIONS.items()}


@cache
def made_up_data(count: int = 16) -> Dataset:
    """Smooth 32 px colour images."""
    coarse = torch.rand(count, 3, 6, 6, generator=_seeded())
    pixels = (nn.functional.interpolate(coarse, 32, mode="bilinear") * 255).byte().numpy()
    split = ResidentSplit.of(pixels, np.arange(count) % CLASSES)
    classes = tuple(map(str, range(CLASSES)))
    return Dataset("made-up", classes, (3, 32, 32), (0.5,) * 3, (0.25,) * 3, split, split, split)


def _seeded() -> torch.Generator:
    """On the CPU, so that every device gets the same draws."""
    return torch.Generator().manual_seed(0)


def _augmented(step: Augmentation, device: torch.device) -> Tensor:
    data = made_up_data()
    augmenter = Augmenter((step,), mean=data.mean, flip=True, crop=True, large=False, classes=CLASSES)
    images, labels = data.train.on(device)
    augmenter.labelled(images, labels, torch.Generator(device))  # As training draws.
    if step.kind == "prime":  # A CPU draws only for the images that take a primitive, and a GPU for all.
        strength = torch.ones(len(images), 1, 1, 1, device=device)
        primitives = (warp, recolour, refilter)
        return torch.cat([primitive(images / 255, strength, _seeded()) for primitive in primitives])
    return torch.cat(augmenter.labelled(images, labels, _seeded())[0])


def _corrupted(name: str, device: torch.device) -> Tensor:
    return corrupt(made_up_data().train.on(device)[0] / 255, name, 3, _seeded())


def _robust(attack: Callable[..., attacks.AttackResult], device: torch.device) -> Tensor:
    """The budget breaks some of the images and not others."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.Tanh(), nn.Flatten(), nn.Linear(32, CLASSES, bias=False))
    model.to(device).eval().requires_grad_(False)
    images = made_up_data().train.on(device)[0][..., ::4, ::4] / 255
    return attack(model, images, model(images).argmax(1), "Linf", 4 / 255).robust.float()


def _losses(recipe: dict[str, Any], device: torch.device) -> Tensor:
    plain = {"batch_size": 16, "lr": 0.003, "flip": False, "crop": False, "precision": "float32"}
    train = Train.model_validate(plain | recipe)
    hardware = Hardware(device, torch.get_num_threads())
    trainer = Trainer(Configuration(train=train), 0, made_up_data(), hardware)
    views, labels = next(trainer.batches())
    return torch.stack([trainer.step(views, labels, train.lr) for _ in range(3)])
