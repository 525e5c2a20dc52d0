"""Batched augmentation against per-image transforms, on one core, from uint8 to a training batch."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import v2

from benchmarks.tutorial import patch_gaussian
from raysearch.augment import Augmenter, afa, apr, balance_uint8, bass, hybrid_augment, prime
from raysearch.spec.augment import (
    Afa,
    Apr,
    AugMix,
    AutoAugment,
    Bass,
    CutMix,
    HybridAugment,
    Mixup,
    PatchGaussian,
    Prime,
    RandAugment,
    Transform,
    TrivialAugment,
)

BATCH, SIDE, ROUNDS = 128, 32, 9
WIDTH, SIGMA = 25, 1.0
CLASSES = 10


def _bass(image: Tensor) -> Tensor:
    return bass(image[None])[0] if torch.rand(()) < 0.5 else image


def _alone(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Where torchvision has no such transform: our own function, on one image at a time."""
    return lambda image: function(image[None])[0]


def _seconds(work: Callable[[], object], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def _per_image(images: Tensor, steps: list[Callable]) -> Callable[[], Tensor]:
    """What a DataLoader's worker does for one batch of torchvision's CIFAR-10."""
    arrays = images.permute(0, 2, 3, 1).contiguous().numpy()
    frame = [transforms.RandomHorizontalFlip(), transforms.RandomCrop(SIDE, padding=4)]
    transform = transforms.Compose([*steps, *frame])
    return lambda: torch.stack([transform(Image.fromarray(array)) for array in arrays])


def _then_mixed(load: Callable[[], Tensor], mix: Callable, labels: Tensor) -> Callable[[], object]:
    """torchvision mixes a batch once its images have been loaded."""
    return lambda: mix(load(), labels)


def measure() -> dict[str, float]:
    torch.set_num_threads(1)
    generator = torch.Generator().manual_seed(0)
    # A batch of a resident data set, as in training.
    images = torch.randint(256, (5000, 3, SIDE, SIDE), dtype=torch.uint8, generator=generator)[:BATCH].clone()
    to_tensor = transforms.ToTensor()
    patch = partial(patch_gaussian, width=WIDTH, sigma=SIGMA)
    policy = transforms.AutoAugmentPolicy.CIFAR10
    cases = {
        "Patch Gaussian": (PatchGaussian(width=WIDTH, sigma=SIGMA), [to_tensor, patch]),
        "BaSS, balanced once": (Bass(), [to_tensor, _bass]),
        "AutoAugment": (AutoAugment(), [transforms.AutoAugment(policy), to_tensor]),
        "AugMix": (AugMix(jsd_weight=0), [transforms.AugMix(all_ops=False), to_tensor]),
        "PRIME": (Prime(), [to_tensor, _alone(prime)]),
        "AFA": (Afa(), [to_tensor, _alone(afa)]),
        "APR": (Apr(), [to_tensor, _alone(apr)]),
        "HybridAugment++": (HybridAugment(), [to_tensor, _alone(hybrid_augment)]),
        "TrivialAugment": (TrivialAugment(), [transforms.TrivialAugmentWide(), to_tensor]),
        "RandAugment": (RandAugment(), [transforms.RandAugment(), to_tensor]),
        "Mixup": (Mixup(), [to_tensor]),
        "CutMix": (CutMix(probability=1), [to_tensor]),
        "ColorJitter through transform": (
            Transform(name="torchvision.ColorJitter", brightness=0.4, contrast=0.4),
            [transforms.ColorJitter(brightness=0.4, contrast=0.4), to_tensor],
        ),
    }
    mixers = {"Mixup": v2.MixUp(num_classes=CLASSES), "CutMix": v2.CutMix(num_classes=CLASSES)}
    labels = torch.arange(BATCH) % CLASSES
    figures = {}
    for name, (step, per_image_steps) in cases.items():
        augmenter = Augmenter((step,), mean=(0.5,) * 3, flip=True, crop=True, large=False, classes=CLASSES)
        balanced = balance_uint8(images, augmenter.leading_tau) if augmenter.leading_tau else None
        batched, per_image = (
            partial(augmenter.labelled, images, labels, generator, balanced),
            _per_image(images, per_image_steps),
        )
        if name in mixers:
            per_image = _then_mixed(per_image, mixers[name], labels)
        rounds = [(_seconds(batched, 5), _seconds(per_image, 1)) for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
        figures[f"{name}, batched (images/s)"] = BATCH / ours
        figures[f"{name}, against per-image transforms (×)"] = theirs / ours
    return figures
