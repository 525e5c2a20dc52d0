import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from raysearch.augment import apr, hybrid_augment
from raysearch.augment.policies import augmix_operation
from raysearch.errors import InputError


def recombined(phase, amplitude):
    return np.fft.ifftn(np.abs(np.fft.fftn(amplitude)) * np.exp(1j * np.angle(np.fft.fftn(phase)))).real


def hybrid(own, other):
    own_low, other_low = (
        gaussian_filter(x, 0.5, mode="nearest", radius=1, axes=(1, 2)) for x in (own, other)
    )
    return recombined(own_low, other_low) + other - other_low


METHODS = pytest.mark.parametrize(("function", "definition"), [(apr, recombined), (hybrid_augment, hybrid)])


@METHODS
@pytest.mark.parametrize("strength", [1, 0.25])
def test_a_pair_follows_the_definition(function, definition, strength, pixels, seeded):
    images = pixels[:2, :, :9, :14].double() / 255
    result = function(images, strength, probability=1, mode="pair", generator=seeded())
    for own, other, found in zip(images.numpy(), images.flip(0).numpy(), result, strict=True):
        expected = own + strength * (definition(own, other) - own)
        np.testing.assert_allclose(found, expected.clip(0, 1), atol=1e-9)


@METHODS
def test_a_single_image_is_altered_and_half_the_time_recombined(function, definition, seeded):
    images, generator = torch.rand(200, 3, 7, 9, generator=seeded(1), dtype=torch.float64), seeded()
    once = augmix_operation(images, 1, generator)
    twice = augmix_operation(once, 1, generator)
    outcomes = [
        (a, definition(a, b), definition(b, a)) for a, b in zip(once.numpy(), twice.numpy(), strict=True)
    ]
    result = function(images, mode="single", generator=seeded())
    error, which = (
        (torch.tensor(np.array(outcomes)).clamp(0, 1) - result[:, None]).abs().amax((2, 3, 4)).min(1)
    )
    assert error.max() < 1e-6
    assert (which.bincount() / 200).tolist() == pytest.approx([0.5, 0.25, 0.25], abs=0.12)


def test_three_images_in_five_are_paired(seeded):
    images = torch.rand(2000, 1, 4, 4, generator=seeded(1))
    changed = (apr(images, mode="pair", generator=seeded()) != images).any((1, 2, 3))
    assert changed.float().mean() == pytest.approx(0.6, abs=0.04)


def test_a_black_image_has_phase_zero(seeded):
    images = torch.stack([torch.zeros(3, 8, 8), torch.full((3, 8, 8), 0.5)])
    torch.testing.assert_close(apr(images, probability=1, mode="pair", generator=seeded()), images.flip(0))


def test_an_unknown_mode_is_named(pixels):
    with pytest.raises(InputError, match=r"triple.*single, pair, both"):
        apr(pixels / 255, mode="triple")
