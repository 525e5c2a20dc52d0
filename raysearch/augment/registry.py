"""The function behind each name that an `augment` list may contain."""

from collections.abc import Callable
from typing import Any

from raysearch.augment.balance import random_bass
from raysearch.augment.corrupting import corrupt
from raysearch.augment.external import transform
from raysearch.augment.mixing import cutmix, mixup
from raysearch.augment.noise import afa, cutout, gaussian, patch_gaussian, random_erasing
from raysearch.augment.policies import augmix, autoaugment, rand_augment, trivial_augment
from raysearch.augment.primitives import prime
from raysearch.augment.recombination import apr, hybrid_augment

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "patch_gaussian": patch_gaussian,
    "gaussian": gaussian,
    "cutout": cutout,
    "bass": random_bass,
    "random_erasing": random_erasing,
    "autoaugment": autoaugment,
    "augmix": augmix,
    "prime": prime,
    "afa": afa,
    "apr": apr,
    "hybrid_augment": hybrid_augment,
    "trivial_augment": trivial_augment,
    "rand_augment": rand_augment,
    "mixup": mixup,
    "cutmix": cutmix,
    "corrupt": corrupt,
    "transform": transform,
}
"""Each is called as `function(images, generator=..., **parameters)`, like a user's own function.

Those that mix labels also get `labels=...`, and then return `(images, labels)`.
"""
