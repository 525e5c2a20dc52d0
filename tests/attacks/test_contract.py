"""What every attack promises, whichever way it searches."""

import sys
from functools import partial

import pytest
import torch
from torch import nn

from raysearch.attacks import autoattack, cw, pgd
from raysearch.attacks.ball import Ball
from raysearch.attacks.state import start_attack
from raysearch.errors import InputError

every_attack = pytest.mark.parametrize(
    "attack",
    [pgd, cw, autoattack, partial(autoattack, screen=False)],
    ids=["pgd", "cw", "screened", "unscreened"],
)


@pytest.fixture
def problem():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(96, 10)
    )
    images = torch.rand(6, 3, 8, 6)
    return model, images, model.eval()(images).argmax(dim=1)


@every_attack
def test_leaves_everything_as_it_was(problem, attack):
    model, images, labels = problem
    model.train()[1].eval()
    model[0].bias.requires_grad_(False)
    before = images.clone(), torch.get_rng_state()

    def tracer(*_):
        return None

    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        result = attack(model, images, labels, "Linf", 0.3)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(previous)

    assert "clean" not in result.broken_by  # Dropout was off.
    assert result.warnings == []
    assert [layer.training for layer in model] == [True, False, True, True, True]
    assert [weight.requires_grad for weight in model.parameters()] == [True, False, True, True, True, True]
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.equal(images, before[0])
    assert torch.equal(torch.get_rng_state(), before[1])


@every_attack
def test_copes_with_channels_last_autocast_inference_mode_and_byte_labels(problem, attack):
    model, images, labels = problem
    model.to(memory_format=torch.channels_last)
    expected = attack(model, images, labels, "L2", 3.0)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        result = attack(model, images.contiguous(memory_format=torch.channels_last), labels.byte(), "L2", 3.0)

    assert not result.robust.any()
    assert torch.equal(result.adversarial, expected.adversarial)


@every_attack
def test_images_that_are_all_misclassified_need_no_attack(problem, attack):
    model, images, labels = problem
    result = attack(model, images, (labels + 1) % 10, "Linf", 0.1)
    assert result.broken_by == ["clean"] * 6
    assert torch.equal(result.adversarial, images)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_attack
def test_results_come_back_on_the_images_device(problem, attack):
    model, images, labels = problem
    state = torch.cuda.get_rng_state()
    result = attack(model.cuda(), images, labels, "Linf", 0.3)
    assert not result.robust.any()
    assert result.adversarial.device == result.robust.device == images.device
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("attack", [pgd, autoattack])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": 8}, "did you mean 8/255"),
        ({"eps": float("nan")}, "eps should be a positive"),
        ({"norm": "L1"}, "Linf or L2"),
        ({"batch_size": 0}, "batch_size"),
        ({"images": torch.full((6, 3, 8, 6), -1.5)}, r"lie in \[0, 1\]"),
        ({"images": torch.full((6, 3, 8, 6), torch.nan)}, r"lie in \[0, 1\]"),
        ({"images": torch.zeros(6, 3, 8, 6, dtype=torch.uint8)}, "float N×C×H×W"),
        ({"labels": torch.zeros(5, dtype=torch.int64)}, "6 integers"),
        ({"labels": torch.full((6,), 10)}, "the model has 10 classes"),
        ({"model": nn.Identity()}, "N×K logits"),
        ({"model": nn.Sequential(nn.Flatten(), nn.Threshold(2, torch.nan))}, "NaN"),
    ],
)
def test_refuses_bad_input_by_name(problem, attack, change, message):
    with pytest.raises(InputError, match=message):
        attack(**dict(zip(("model", "images", "labels"), problem, strict=True)) | change)


@pytest.mark.parametrize(("eps", "cheat"), [(0.01, lambda x: 1 - x), (0.9, lambda x: x - 0.9)])
def test_an_image_outside_the_ball_or_the_pixel_range_does_not_count(problem, eps, cheat):
    model, images, labels = problem
    assert (model(cheat(images)).argmax(dim=1) != labels).any()
    with start_attack(model, images, labels, Ball("Linf", eps), 250) as state:
        state.run("cheat", lambda clean, _: cheat(clean))
    assert state.robust.all()
    assert "outside the budget" in state.warnings[0]


def test_a_precision_that_the_user_has_set_is_no_obstacle_and_stays(problem):
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        assert len(pgd(*problem).robust) == 6
        assert convolutions.fp32_precision == "ieee"
    finally:
        convolutions.fp32_precision = before
