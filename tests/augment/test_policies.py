from itertools import product

import pytest
import torch
from torchvision import transforms
from torchvision.transforms.autoaugment import _apply_op

from raysearch.augment import augmix, autoaugment, rand_augment, trivial_augment
from raysearch.augment.operations import COLOUR, GEOMETRY, apply_each, apply_to_all, operations
from raysearch.augment.policies import AUTOAUGMENT_RANGES
from raysearch.errors import InputError


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", AUTOAUGMENT_RANGES)
def test_operations_and_their_ranges_match_torchvision(name, channels, pixels):
    images = pixels[:4, :channels]
    magnitudes, signed = transforms.AutoAugment()._augmentation_space(10, images.shape[2:])[name]
    levels, signs = torch.tensor([1, 4, 7, 8]), torch.tensor([1, -1, 1, -1]) if signed else 1
    weakest, strongest = AUTOAUGMENT_RANGES[name]
    amounts = (weakest + (strongest - weakest) * levels / 9) * signs
    ours = apply_each(images / 255, operations([name], mode="nearest", fill=0.0), torch.zeros(4), amounts)
    theirs = [
        _apply_op(image, name, float(magnitude), transforms.InterpolationMode.NEAREST, None)
        for image, magnitude in zip(images, magnitudes.expand(10)[levels] * signs, strict=True)
    ]
    differs = (ours * 255 - torch.stack(theirs)).abs() > 2  # torchvision truncates to uint8, up to twice
    # A source exactly between two pixels may round either way.
    assert differs.float().mean() <= (0.02 if "Shear" in name else 0)


@pytest.mark.parametrize(("name", "amount"), [("Rotate", 17.0), ("ShearX", -0.2), ("ShearY", 0.1)])
def test_bilinear_warps_match_torchvision(name, amount, pixels):
    (warp,) = operations([name], mode="bilinear", fill=0.0)
    expected = _apply_op(pixels / 255, name, amount, transforms.InterpolationMode.BILINEAR, None)
    torch.testing.assert_close(warp(pixels / 255, torch.full((16, 1, 1, 1), amount)), expected)


@pytest.mark.parametrize("name", ["Equalize", "AutoContrast"])
def test_a_flat_image_is_not_stretched(name):
    images = torch.full((1, 3, 20, 20), 77 / 255)
    torch.testing.assert_close(COLOUR[name](images, torch.zeros(1, 1, 1, 1)), images)


def test_the_gpu_path_gives_the_cpu_result(pixels):
    choices = operations([*COLOUR, *GEOMETRY], mode="bilinear", fill=0.5)
    chosen, amount = torch.arange(16) % 15 - 1, torch.linspace(0.1, 0.9, 16).view(-1, 1, 1, 1)
    result = apply_each(pixels / 255, choices, chosen, amount)
    torch.testing.assert_close(apply_to_all(pixels / 255, choices, chosen, amount), result)
    assert torch.equal(result[0], pixels[0] / 255)


@pytest.mark.parametrize("policy", ["cifar10", "imagenet", "svhn"])
def test_autoaugment_changes_images_as_much_as_torchvision(policy, pixels, seeded):
    image = pixels[0, :, :16, :20]
    transform = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy), fill=128)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        theirs = torch.stack([transform(image) for _ in range(400)]) / 255
    ours = autoaugment(image.expand(2000, -1, -1, -1) / 255, policy, generator=seeded())
    assert ours.mean() == pytest.approx(theirs.mean().item(), abs=0.02)
    assert (ours - image / 255).abs().mean() == pytest.approx(
        (theirs - image / 255).abs().mean().item(), rel=0.12
    )


def test_autoaugment_can_leave_out_contrast(seeded):
    # Too few pixels to equalise, so only AutoContrast can turn these two levels into black and white.
    images = torch.tensor([0.30, 0.34]).repeat(500, 1, 4, 2)

    def stretched(contrast):
        result = autoaugment(images, "cifar10", contrast, seeded())
        return ((result.amax((1, 2, 3)) - result.amin((1, 2, 3))) > 0.99).sum()

    assert stretched(True) > 50 and stretched(False) == 0


def test_an_unknown_policy_is_named(pixels):
    with pytest.raises(InputError, match=r"mnist.*cifar10"):
        autoaugment(pixels / 255, "mnist")


def test_augmix_grows_with_severity_and_depth(pixels, seeded):
    images = pixels.repeat(4, 1, 1, 1) / 255

    def change(**parameters):
        return (augmix(images, generator=seeded(), **parameters) - images).abs().mean()

    assert change(severity=1) < change(severity=10)
    assert change(depth=1) < change() < change(depth=5)


def test_augmix_keeps_a_uniform_share_of_the_image(seeded):
    # Of the operations, only Posterize changes the middle of a flat dark image, and makes it black.
    images = torch.full((4000, 1, 9, 9), 10 / 255)
    kept = augmix(images, chains=1, depth=1, generator=seeded())[:, 0, 4, 4] * 25.5
    mixed = kept[kept < 0.999].sort().values
    assert len(mixed) / 4000 == pytest.approx(1 / 9, abs=0.015) and kept.max() < 1.001
    torch.testing.assert_close(mixed, torch.linspace(0, 1, len(mixed)), atol=0.07, rtol=0)


def outcomes(image, transform, bins):
    """Whatever one of the transform's operations makes of a uint8 image in torchvision, flattened."""
    results = []
    for name, (magnitudes, signed) in transform.items():
        for level, sign in product(bins, (1, -1) if signed else (1,)):
            amount = sign * float(magnitudes.expand(31)[level])
            results.append(_apply_op(image, name, amount, transforms.InterpolationMode.NEAREST, None))
    return torch.stack(results).flatten(1).float()


def test_rand_augment_picks_evenly_among_torchvisions_operations(pixels, seeded):
    theirs = outcomes(pixels[0], transforms.RandAugment()._augmentation_space(31, (24, 30)), [11])
    ours = rand_augment(pixels[0].expand(700, -1, -1, -1) / 255, depth=1, magnitude=11, generator=seeded())
    error, nearest = (torch.cdist(ours.flatten(1) * 255, theirs, p=1) / theirs.shape[1]).min(1)
    assert error.max() < 1 and len(nearest.unique()) == len(theirs)
    assert (nearest == 0).float().mean() == pytest.approx(1 / 14, abs=0.025)


def test_rand_augment_repeats_its_step(pixels, seeded):
    generator = seeded()
    once = rand_augment(pixels / 255, depth=1, generator=generator)
    assert torch.equal(
        rand_augment(pixels / 255, generator=seeded()), rand_augment(once, depth=1, generator=generator)
    )


def test_trivial_augment_gives_torchvisions_outcomes(pixels, seeded):
    image = pixels[0].repeat(1, 2, 2)[:, :32, :40]
    theirs = outcomes(image, transforms.TrivialAugmentWide()._augmentation_space(31), range(31))
    ours = trivial_augment(image.expand(150, -1, -1, -1) / 255, generator=seeded())
    error = (torch.cdist(ours.flatten(1) * 255, theirs, p=1) / theirs.shape[1]).amin(1)
    # torchvision's shift of 16 pixels comes out as 15.999999, and is cut to 15.
    assert (error > 1.5).sum() <= 2
