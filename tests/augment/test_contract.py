"""What every augmentation promises."""

from functools import partial

import pytest
import torch

from raysearch.augment import Augmenter
from raysearch.augment.registry import FUNCTIONS
from raysearch.errors import InputError
from raysearch.spec.augment import AUGMENTATIONS

REQUIRED = {
    "patch_gaussian": {"width": 9, "sigma": 0.5},
    "gaussian": {"sigma": 0.5},
    "cutout": {"width": 9},
    "transform": {"name": "torchvision.GaussianNoise"},
}


@pytest.fixture(params=AUGMENTATIONS)
def step(request):
    return AUGMENTATIONS[request.param](**REQUIRED.get(request.param, {}))


@pytest.fixture
def function(step):
    return partial(FUNCTIONS[step.kind], **step.model_dump(exclude={"jsd_weight"}))


def test_the_spec_and_the_registry_name_the_same_augmentations():
    assert FUNCTIONS.keys() == AUGMENTATIONS.keys()


@pytest.mark.parametrize(
    "shape", [(8, 3, 24, 30), (8, 1, 7, 9), (8, 4, 8, 8), (1, 3, 1, 1), (8, 3, 2, 1), (2, 1, 224, 160)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_returns_images_and_leaves_its_input(step, function, seeded, shape, dtype):
    images = torch.rand(shape, generator=seeded(), dtype=dtype)
    if step.kind == "corrupt" and (shape[1] == 4 or min(shape[2:]) < 8):
        with pytest.raises(InputError, match=r"1 or 3 channels.* 8 px"):
            function(images, generator=seeded(), probability=1)
        return
    before = images.clone()
    result = function(images, generator=seeded())
    assert (result.shape, result.dtype) == (shape, dtype)
    assert result.min() >= 0 and result.max() <= 1
    assert torch.equal(images, before) and result.data_ptr() != images.data_ptr()


def test_draws_from_its_generator_alone(function, seeded, pixels):
    state = torch.get_rng_state()
    first, again, other = (function(pixels / 255, generator=seeded(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_each_image_gets_its_own_draws(function, seeded, pixels):
    # Some steps mix images, so the batch needs others.
    result = function(torch.cat([pixels[:1].expand(16, -1, -1, -1), pixels]) / 255, generator=seeded())[:16]
    assert (result - result[0]).abs().max() > 0.05


def test_memory_layout_does_not_matter(function, seeded, pixels):
    last = (pixels / 255).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(function(last, generator=seeded()), function(pixels / 255, generator=seeded()))


@pytest.mark.parametrize(
    "kind", [kind for kind, step in AUGMENTATIONS.items() if "strength" in step.model_fields]
)
def test_the_change_grows_from_nothing_with_the_strength(kind, seeded, pixels):
    images = pixels.repeat(4, 1, 1, 1) / 255
    none, mild, full = (
        (FUNCTIONS[kind](images, strength=strength, generator=seeded()) - images).abs().mean()
        for strength in (0, 0.05, 1)
    )
    assert none < 1e-6 < mild < full / 3
    with pytest.raises(InputError, match="strength is -1"):
        FUNCTIONS[kind](images, strength=-1)


WITHOUT_WAITING = pytest.mark.parametrize(
    "step",
    [step(**REQUIRED.get(kind, {})) for kind, step in AUGMENTATIONS.items() if kind != "corrupt"],
    ids=lambda step: step.kind,
)
"""Corruptions are written for scoring, and some of them go through the host."""


@WITHOUT_WAITING
def test_never_reads_a_value_from_the_device(step, seeded, pixels):
    """A meta tensor has no values, so whatever would make the host wait for a GPU fails on it."""
    augmenter = Augmenter((step,), mean=(0.5,) * 3, flip=True, crop=True, large=False)
    assert all(view.is_meta for view in augmenter(pixels.to("meta"), seeded()))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@WITHOUT_WAITING
def test_never_waits_for_a_gpu(step, pixels):
    augmenter = Augmenter((step,), mean=(0.5,) * 3, flip=True, crop=True, large=False)
    batch, generator = pixels.cuda(), torch.Generator("cuda")
    augmenter(batch, generator)
    torch.cuda.set_sync_debug_mode("error")
    try:
        views = augmenter(batch, generator)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(view.is_cuda and view.min() >= 0 and view.max() <= 1 for view in views)
