import pytest
import torch
from pyautoattack import AutoAttack
from torch import nn

from raysearch.attacks import auto_attack, autoattack, autoattack_at
from raysearch.attacks.shortcuts import in_faster_layout, without_repeats

EPS = {2: 0.3, 3: 0.2, 4: 0.17, 10: 0.11}
"""Budgets at which some digits survive and some do not."""


def shorten_attacks(monkeypatch, square_queries):
    """Shorten the library's attacks, for every caller alike."""
    set_version = AutoAttack._set_version

    def shortened(suite, version):
        set_version(suite, version)
        suite.apgd.n_iter = suite.apgd_targeted.n_iter = 10
        suite.fab.n_iter, suite.square.n_queries = 3, square_queries

    monkeypatch.setattr(AutoAttack, "_set_version", shortened)


def library(model, images, labels, classes, norm, eps, batch_size):
    suite = AutoAttack(model, norm=norm, eps=eps, seed=3)
    if classes < 4:
        suite.attacks_to_run = ["apgd-ce", *["apgd-dlr"] * (classes == 3), "fab-t", "square"]
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = classes - 1
    adversarial, predictions = suite.run_standard_evaluation(images, labels, batch_size=batch_size)
    return adversarial, predictions == labels


class MaskedGradient(nn.Module):
    """Says class 0 until `measure(images)` turns positive, and shows no gradient: a job for Square."""

    def __init__(self, measure):
        super().__init__()
        self.measure = measure

    def forward(self, images):
        excess = self.measure(images.flatten(1) - 0.5).detach() + 0 * images.sum(dim=(1, 2, 3))
        return torch.stack([-excess, excess, excess - 1, excess - 2], dim=1)


BROKEN_BY_SQUARE = {
    "Linf": (MaskedGradient(lambda offset: offset.mean(dim=1) - 0.005), 0.02),
    "L2": (MaskedGradient(lambda offset: offset.abs().amax(dim=1) - 0.25), 0.5),
}


@pytest.mark.parametrize(
    ("classes", "full_length"),
    [*((classes, False) for classes in EPS), pytest.param(10, True, marks=pytest.mark.slow)],
)
def test_without_the_screen_it_is_the_library(monkeypatch, linear_problem, classes, full_length):
    if not full_length:
        shorten_attacks(monkeypatch, square_queries=50)
    model, images, labels = linear_problem(classes)
    result = autoattack(model, images, labels, eps=EPS[classes], seed=3, screen=False)
    adversarial, robust = library(model, images, labels, classes, "Linf", EPS[classes], 250)

    assert 5 <= robust.sum() <= 35
    assert torch.equal(result.robust, robust)
    assert torch.equal(result.adversarial, adversarial)
    assert "screen" not in result.broken_by


@pytest.mark.parametrize(
    ("classes", "norm", "eps"), [*((classes, "Linf", eps) for classes, eps in EPS.items()), (4, "L2", 0.9)]
)
def test_finds_the_exact_robust_images_of_a_linear_model(
    monkeypatch, linear_problem, exactly_robust, classes, norm, eps
):
    shorten_attacks(monkeypatch, square_queries=50)
    model, images, labels = linear_problem(classes)
    result = autoattack(model, images, labels, norm, eps)

    assert 5 <= result.robust.sum() <= 35
    assert torch.equal(result.robust, exactly_robust(model, images, labels, norm, eps))
    assert torch.equal(model(result.adversarial).argmax(dim=1) == labels, result.robust)
    assert [name is None for name in result.broken_by] == result.robust.tolist()
    assert "screen" in result.broken_by
    assert result.standard == (classes > 3)
    assert result.warnings == [] if result.standard else result.warnings[-1].startswith("non-standard")


@pytest.mark.parametrize("norm", BROKEN_BY_SQUARE)
def test_square_breaks_a_masked_gradient_as_in_the_library(monkeypatch, norm):
    shorten_attacks(monkeypatch, square_queries=500)
    model, eps = BROKEN_BY_SQUARE[norm]
    images, labels = torch.full((4, 1, 10, 10), 0.5), torch.tensor([0, 1, 0, 0])
    result = autoattack(model, images, labels, norm, eps, seed=3, screen=False, batch_size=2)

    assert result.broken_by == ["square", "clean", "square", "square"]
    assert torch.equal(result.adversarial, library(model, images, labels, 4, norm, eps, 2)[0])
    assert any("zero gradient" in warning for warning in result.warnings)
    assert any("Square Attack has decreased" in warning for warning in result.warnings)


@pytest.mark.parametrize("size", [(12, 12), (17, 9), (4, 40)])
def test_l2_works_at_sizes_where_the_librarys_square_crashes(monkeypatch, size):
    shorten_attacks(monkeypatch, square_queries=500)
    model, eps = BROKEN_BY_SQUARE["L2"]
    images = torch.full((2, 1, *size), 0.5)
    result = autoattack(model, images, torch.tensor([0, 0]), "L2", eps)

    assert result.broken_by == ["square", "square"]
    assert result.adversarial.shape == images.shape
    assert not result.standard
    assert any("padded" in warning for warning in result.warnings)


def test_warns_of_randomness_even_when_the_screen_breaks_everything(linear_problem):
    class Noisy(nn.Module):
        def forward(self, logits):
            return (logits / 10 + 1e-3 * torch.randn_like(logits)).softmax(dim=1)

    model, images, labels = linear_problem(2)
    result = autoattack(nn.Sequential(model, Noisy()), images, labels, eps=0.6)

    assert set(result.broken_by) <= {"clean", "screen"}
    assert not any("probability distribution" in warning for warning in result.warnings)
    assert any("randomized" in warning for warning in result.warnings)


def test_several_budgets_give_what_each_gives_alone(monkeypatch, linear_problem):
    shorten_attacks(monkeypatch, square_queries=50)
    model, images, labels = linear_problem(4)
    budgets = [0.2, 0.1, 0.15, 0.1]
    results = autoattack_at(model, images, labels, "Linf", budgets)
    for eps, result in zip(budgets, results, strict=True):
        assert torch.equal(result.robust, autoattack(model, images, labels, eps=eps).robust)
        assert (result.adversarial - images).abs().max() <= eps + 1e-6
        assert torch.equal(model(result.adversarial).argmax(1) == labels, result.robust)
    assert results[1].robust.sum() > results[2].robust.sum() > results[0].robust.sum()


def test_one_run_of_fab_breaks_at_each_budget_what_the_librarys_does(monkeypatch, linear_problem):
    shorten_attacks(monkeypatch, square_queries=50)
    monkeypatch.setattr(auto_attack, "STANDARD", ("fab-t",))
    model, images, labels = linear_problem(10)
    budgets = [0.05, 0.08, 0.11]
    results = autoattack_at(model, images, labels, "Linf", budgets, screen=False)
    for eps, result in zip(budgets, results, strict=True):
        alone = autoattack(model, images, labels, eps=eps, screen=False)
        assert result.broken_by == alone.broken_by and "fab-t" in result.broken_by
    assert results[0].robust.sum() > results[2].robust.sum()


class Viewing(nn.Module):
    def __init__(self, read=lambda maps: maps.view(len(maps), -1)):
        super().__init__()
        self.convolution, self.head, self.read = nn.Conv2d(1, 4, 3), nn.Linear(4 * 6 * 6, 5), read
        self.was_channels_last = []

    def forward(self, images):
        maps = self.convolution(images).relu()
        self.was_channels_last.append(not maps.is_contiguous())
        return self.head(self.read(maps))


@pytest.mark.parametrize("reads_memory", [False, True])
def test_the_faster_layout_is_used_only_where_it_gives_the_same_logits(reads_memory):
    model = Viewing(lambda maps: maps.as_strided((len(maps), 144), (144, 1))) if reads_memory else Viewing()
    images = torch.rand(3, 1, 8, 8)
    logits = in_faster_layout(model, images)(images)
    assert model.was_channels_last[-1] != reads_memory and model.convolution.weight.is_contiguous()
    assert torch.allclose(logits, model(images), atol=1e-5)


def test_an_image_that_square_repeats_is_not_scored_again():
    scored = []
    network = without_repeats(lambda images: scored.append(len(images)) or 2 * images.flatten(1))
    images = torch.rand(3, 1, 2, 2)
    network(images[:2]).fill_(0)  # As Square overwrites the logits.
    assert torch.equal(network(images.flip(0)), 2 * images.flip(0).flatten(1)) and scored == [2, 1]
