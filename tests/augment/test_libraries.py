import os
import random
import sys

import numpy as np
import pytest
import torch

from raysearch.augment import Augmenter, transform
from raysearch.errors import InputError
from raysearch.spec.augment import Gaussian, OneOf, Transform

BRIGHTNESS = {
    "torchvision.ColorJitter": {"brightness": (0.5, 0.9)},
    "kornia.ColorJitter": {"brightness": (0.5, 0.9), "p": 1.0},
    "albumentations.MultiplicativeNoise": {"multiplier": (0.5, 0.9), "p": 1.0},
}


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "library",
    ["torchvision.RandomHorizontalFlip", "kornia.RandomHorizontalFlip", "albumentations.HorizontalFlip"],
)
def test_a_certain_flip_mirrors_the_image(library, channels, pixels):
    images = pixels[:, :channels] / 255
    torch.testing.assert_close(transform(images, library, p=1.0), images.flip(3))


@pytest.mark.parametrize("name", BRIGHTNESS)
def test_each_image_and_each_call_draws_anew_from_the_generator_alone(name, seeded):
    images, generator, before = torch.ones(40, 3, 8, 9), seeded(), global_states()
    first, second, again = (
        transform(images, name, generator=each, **BRIGHTNESS[name])
        for each in (generator, generator, seeded())
    )
    assert torch.equal(first, again) and not torch.equal(first, second)
    assert first.min() >= 0.49 and first.max() <= 0.91 and len(first.unique()) > 20
    assert global_states() == before


def test_probability_is_the_share_of_images(seeded):
    inverted = transform(torch.zeros(400, 1, 1, 1), "torchvision.RandomInvert", 0.25, seeded(), p=1)
    assert inverted.mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_jpeg_gets_the_bytes_that_it_needs(pixels):
    assert 0 < (transform(pixels / 255, "torchvision.JPEG", quality=90) - pixels / 255).abs().mean() < 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "torchvision.ColourJitter"}, "did you mean `torchvision.ColorJitter`"),
        ({"name": "kornia.RandomMixUpV2"}, "not an image transform"),
        ({"name": "albumentations.Blur", "limit": 3}, "no parameter `limit`.*blur_limit"),
        ({"name": "torchvision.ColorJitter", "hue": 3}, "ValueError: hue"),
        ({"name": "torchvision.GaussianBlur"}, "kernel_size"),
        (
            {"name": "albumentations.CenterCrop", "height": 4, "width": 4, "p": 1e-9},
            "3×24×30 images into 3×4×4",
        ),
    ],
)
def test_a_fault_is_named_on_the_first_batch_even_if_it_is_not_picked(settings, message, pixels, seeded):
    step = OneOf(choices=(Transform(**settings), *[Gaussian(sigma=0)] * 20))
    with pytest.raises(InputError, match=message):
        Augmenter((step,), mean=(0.5,), flip=False, crop=False, large=False)(pixels[:2], seeded())


def test_a_missing_library_is_named_and_its_update_check_is_off(pixels, monkeypatch):
    monkeypatch.setitem(sys.modules, "albumentations", None)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "0")
    with pytest.raises(InputError, match="pip install albumentations"):
        transform(pixels / 255, "albumentations.Blur")
    assert os.environ["NO_ALBUMENTATIONS_UPDATE"] == "1"
