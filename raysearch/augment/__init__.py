"""Batched augmentations. `images` is float N×C×H×W in [0, 1], on any device, and is never changed."""

from raysearch.augment.augmenter import Augmenter
from raysearch.augment.balance import balance_uint8, bass
from raysearch.augment.erasing import random_erasing
from raysearch.augment.patches import cutout, gaussian, patch_gaussian, patch_mask
from raysearch.augment.policies import augmix, autoaugment
from raysearch.augment.primitives import prime

__all__ = [
    "Augmenter",
    "augmix",
    "autoaugment",
    "balance_uint8",
    "bass",
    "cutout",
    "gaussian",
    "patch_gaussian",
    "patch_mask",
    "prime",
    "random_erasing",
]
