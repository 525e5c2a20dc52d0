from math import log

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from raysearch.attacks import pgd
from raysearch.models import build_model
from raysearch.spec.recipe import Adversarial, Model, Train
from raysearch.tasks.classification.losses import batch_loss, mart, perturb

OBJECTIVES = [{"objective": name} for name in ("pgd_at", "trades", "mart")]
OBJECTIVES.append({"objective": "patch_pgd", "width": 3})


class Odds(nn.Module):
    """One pixel x gives odds of 2 : 16^x : 1, so PGD against class 0 raises x as far as it can."""

    def forward(self, images):
        x = images.flatten(1)
        return torch.cat([torch.full_like(x, log(2)), x * log(16), torch.zeros_like(x)], dim=1)


# With eps = 1/4, x = 0 predicts (1/2, 1/4, 1/4) and its adversary, x = 1/4, predicts (2/5, 2/5, 1/5).
KL = 0.5 * log(0.5 / 0.4) + 0.25 * log(0.25 / 0.4) + 0.25 * log(0.25 / 0.2)
# The views x = 0, 1/4 and 1/4 average (13/30, 7/20, 13/60).
JSD = (
    (0.5 * log(15 / 13) + 0.25 * log(5 / 7) + 0.25 * log(15 / 13))
    + 2 * (0.4 * log(12 / 13) + 0.4 * log(8 / 7) + 0.2 * log(12 / 13))
) / 3


def loss_of(pixels, smoothing=0.0, **adversarial):
    train = Train(
        label_smoothing=smoothing, adversarial=Adversarial(eps=0.25, **adversarial) if adversarial else None
    )
    views = [torch.full((2, 1, 1, 1), pixel) for pixel in pixels]
    generator = torch.Generator().manual_seed(1)  # Starts both images above 0, where TRADES has a gradient.
    return batch_loss(Odds(), views, torch.tensor([0, 0]), train, jsd_weight=12, generator=generator).item()


@pytest.mark.parametrize(
    ("pixels", "settings", "expected"),
    [
        ([0.0], {}, log(2)),
        ([0.0], {"smoothing": 0.3}, 0.8 * log(2) + 0.2 * log(4)),
        ([0.0, 0.25, 0.25], {}, log(2) + 12 * JSD),
        ([0.0], {"objective": "pgd_at"}, -log(0.4)),
        ([0.0], {"objective": "pgd_at", "smoothing": 0.3}, -0.9 * log(0.4) - 0.1 * log(0.2)),
        ([0.0], {"objective": "patch_pgd", "width": 1}, -log(0.4)),
        ([0.0], {"objective": "trades"}, log(2) + 6 * KL),
        ([0.0], {"objective": "trades", "beta": 0}, log(2)),
        ([0.0], {"objective": "mart"}, -log(0.4) - log(0.6) + 5 * 0.5 * KL),
        ([0.0, 0.25, 0.25], {"objective": "pgd_at"}, -log(0.4) + 12 * JSD),
        ([0.0, 0.25, 0.25], {"objective": "trades"}, log(2) + 6 * KL + 12 * JSD),
    ],
)
def test_equals_the_value_worked_out_by_hand(pixels, settings, expected):
    assert loss_of(pixels, **settings) == pytest.approx(expected, abs=1e-5)


def test_mart_stays_finite_when_a_wrong_class_is_certain():
    logits = torch.tensor([[0.0, 200.0]], requires_grad=True)
    loss = mart(logits, logits, torch.tensor([0]), beta=5, criterion=torch.nn.functional.cross_entropy)
    assert loss.item() == pytest.approx(400)
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def small_problem():
    torch.manual_seed(0)
    model = build_model(Model(name="small"), shape=(1, 8, 8), classes=3, mean=[0.5], std=[0.3])
    return model, torch.rand(4, 1, 8, 8), torch.tensor([0, 1, 2, 0])


@pytest.mark.parametrize("settings", OBJECTIVES, ids=lambda settings: settings["objective"])
def test_the_attack_keeps_to_its_budget_and_leaves_the_model_alone(settings):
    model, images, labels = small_problem()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    attacked = perturb(model, images, labels, Adversarial(eps=0.1, **settings), torch.Generator())

    assert (attacked - images).abs().max().item() == pytest.approx(0.1, abs=1e-6)
    assert 0 <= attacked.min() <= attacked.max() <= 1
    changed = (attacked != images).sum(dim=(1, 2, 3))
    assert changed.max() <= 9 if "width" in settings else changed.min() > 50
    assert all(module.training for module in model.modules())
    assert all(weight.grad is None for weight in model.parameters())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("settings", OBJECTIVES, ids=lambda settings: settings["objective"])
def test_every_weight_gets_a_gradient_under_autocast(settings):
    model, images, labels = small_problem()
    train = Train(adversarial=Adversarial(steps=1, **settings))
    with torch.autocast("cpu", torch.bfloat16):
        loss = batch_loss(model, [images], labels, train, jsd_weight=0, generator=torch.Generator())
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(weight.grad.any() and weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.slow
def test_adversarial_training_on_digits_resists_pgd_better_than_standard_training():
    digits = load_digits()
    images, labels = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)

    def pgd_accuracy(train):
        generator = torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for rows in torch.randint(1400, (400, 64)):
            optimizer.zero_grad()
            batch_loss(
                model, [images[rows]], labels[rows], train, jsd_weight=0, generator=generator
            ).backward()
            optimizer.step()
        return pgd(model, images[1400:], labels[1400:], "Linf", 0.15).robust.float().mean()

    standard = pgd_accuracy(Train())
    for objective in ("pgd_at", "trades", "mart"):
        adversarial = Adversarial(objective=objective, eps=0.15, steps=3, step_size=0.08)
        assert pgd_accuracy(Train(adversarial=adversarial)) > standard + 0.2, objective


def test_trades_moves_every_image_in_float16():
    """The model is so sure that the divergence's gradient is below float16's smallest number."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))
    model[3].bias.data[0] = 12
    images, settings = torch.rand(16, 3, 8, 8), Adversarial(objective="trades", steps=4)
    with torch.autocast("cpu", torch.float16):
        attacked = perturb(model, images, torch.zeros(16).long(), settings, torch.Generator())
    assert (attacked - images).abs().mean((1, 2, 3)).min() > settings.eps / 2
