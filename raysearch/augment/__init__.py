"""Batched image augmentations that run on any device.

Each function takes N×C×H×W or one C×H×W image, as floats in [0, 1] or as uint8. It returns the same kind and
leaves its input unchanged.
"""

from raysearch.augment.augmenter import Augmenter
from raysearch.augment.balance import balance_uint8, bass
from raysearch.augment.corrupting import corrupt
from raysearch.augment.external import transform
from raysearch.augment.mixing import cutmix, mixup
from raysearch.augment.noise import afa, cutout, gaussian, patch_gaussian, patch_mask, random_erasing
from raysearch.augment.policies import augmix, autoaugment, rand_augment, trivial_augment
from raysearch.augment.primitives import prime
from raysearch.augment.recombination import apr, hybrid_augment

__all__ = [
    "Augmenter",
    "afa",
    "apr",
    "augmix",
    "autoaugment",
    "balance_uint8",
    "bass",
    "corrupt",
    "cutmix",
    "cutout",
    "gaussian",
    "hybrid_augment",
    "mixup",
    "patch_gaussian",
    "patch_mask",
    "prime",
    "rand_augment",
    "random_erasing",
    "transform",
    "trivial_augment",
]
