"""What each step of an `augment` list does."""

from collections.abc import Callable

from torch import Tensor

from raysearch.augment.balance import random_bass
from raysearch.augment.erasing import random_erasing
from raysearch.augment.patches import cutout, gaussian, patch_gaussian
from raysearch.augment.policies import augmix, autoaugment
from raysearch.augment.primitives import prime

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "patch_gaussian": patch_gaussian,
    "gaussian": gaussian,
    "cutout": cutout,
    "bass": random_bass,
    "random_erasing": random_erasing,
    "autoaugment": autoaugment,
    "augmix": augmix,
    "prime": prime,
}
"""Each is called as `function(images, generator=..., **parameters)`, like a user's own function."""
