"""What `corrupt` promises for every corruption."""

import pytest
import torch

from raysearch.corruptions import corrupt
from raysearch.corruptions.constants import size_class
from raysearch.corruptions.generate import PROCEDURES
from raysearch.errors import InputError
from raysearch.spec.corruptions import BUILT_IN_CORRUPTIONS
from raysearch.spec.final import SEVERITIES

RANDOM = [
    *("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "glass_blur", "motion_blur"),
    *("snow", "frost", "fog", "elastic_transform", "spatter", "low_light"),
]


def seeded(seed=0, device="cpu"):
    return torch.Generator(device).manual_seed(seed)


def random_images(*shape):
    return torch.rand(shape, generator=seeded(9))


def test_every_corruption_has_a_procedure():
    assert tuple(PROCEDURES) == BUILT_IN_CORRUPTIONS


@pytest.mark.parametrize("name", BUILT_IN_CORRUPTIONS)
@pytest.mark.parametrize("shape", [(3, 1, 8, 8), (1, 3, 8, 41), (3, 3, 67, 49), (1, 1, 128, 135)])
def test_any_shape_comes_back_on_the_8_bit_grid(name, shape):
    images = random_images(*shape)
    images[1:2], images[2:3] = 0, 1
    before = images.clone()
    for severity in SEVERITIES:
        result = corrupt(images, name, severity, seeded())
        assert result.shape == shape
        assert torch.equal(result, (result * 255).round().byte() / 255)
    assert torch.equal(images, before)


@pytest.mark.parametrize("name", BUILT_IN_CORRUPTIONS)
def test_only_the_generator_decides(name):
    images = random_images(1, 3, 32, 32).expand(2, -1, -1, -1)
    state = torch.get_rng_state()
    result = corrupt(images, name, 3, seeded())
    assert torch.equal(torch.get_rng_state(), state)
    with torch.autocast("cpu"):
        other_form = images.double().contiguous(memory_format=torch.channels_last).requires_grad_()
        again = corrupt(other_form, name, 3, seeded())
    assert again.dtype == torch.float64 and torch.equal(again.float(), result)
    assert torch.equal(corrupt(images, name, 3, seeded(1)), result) == (name not in RANDOM)
    assert torch.equal(result[0], result[1]) == (name not in RANDOM)


@pytest.mark.parametrize(
    "name", ["defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur", "elastic_transform"]
)
@pytest.mark.parametrize("size", [16, 128])
def test_moving_pixels_about_keeps_a_flat_image(name, size):
    images = (torch.tensor([1, 100, 255]) / 255).view(1, 3, 1, 1).expand(1, 3, size, size)
    assert torch.equal(corrupt(images, name, 3, seeded()), images)


def test_constants_follow_the_shorter_side():
    assert [size_class(side, 500) for side in (8, 47, 48, 127, 128)] == [32, 32, 64, 64, 224]


def test_no_images_and_no_generator():
    assert corrupt(torch.empty(0, 3, 8, 8), "fog").shape == (0, 3, 8, 8)
    assert corrupt(torch.zeros(1, 3, 8, 8), "gaussian_noise").max() > 0


@pytest.mark.parametrize(
    ("images", "name", "severity", "message"),
    [
        (torch.full((1, 3, 8, 8), 255.0), "fog", 3, r"in \[0, 1\].* 255"),
        (torch.full((1, 3, 8, 8), -0.5), "fog", 3, r"in \[0, 1\].* -0.5"),
        (torch.full((1, 3, 8, 8), torch.nan), "fog", 3, r"in \[0, 1\].* nan"),
        (torch.zeros(1, 3, 8, 8).byte(), "fog", 3, "float tensor .* not torch.uint8"),
        (torch.zeros(1, 3, 8, 8).numpy(), "fog", 3, "float tensor .* not ndarray"),
        (torch.zeros(3, 8, 8), "fog", 3, "N×C×H×W"),
        (torch.zeros(1, 8, 8, 3), "fog", 3, "1 or 3 channels"),
        (torch.zeros(1, 3, 7, 8), "fog", 3, "at least 8 px"),
        (torch.zeros(1, 3, 8, 8), "smog", 3, "`smog` is not a corruption"),
        (torch.zeros(1, 3, 8, 8), "fog", 0, "severity .* not 0"),
        (torch.zeros(1, 3, 8, 8), "fog", 2.5, "severity .* not 2.5"),
    ],
)
def test_bad_input_is_refused(images, name, severity, message):
    with pytest.raises(InputError, match=message):
        corrupt(images, name, severity)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", BUILT_IN_CORRUPTIONS)
def test_cuda_agrees_with_the_cpu(name):
    images = random_images(6, 3, 224, 224)
    for severity in (1, 5):
        on_gpu = corrupt(images.cuda(), name, severity, seeded())
        assert (on_gpu.cpu() - corrupt(images, name, severity, seeded())).abs().mean() < 0.1 / 255
    assert corrupt(images.cuda(), name, 3, seeded(device="cuda")).is_cuda
