import pytest
import torch

from raysearch.attacks import cw, pgd
from raysearch.attacks.gradient import log_odds, margin


@pytest.mark.parametrize("attack", [pgd, cw])
@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.3), ("L2", 1.6)])
def test_is_exact_on_a_linear_model_with_two_classes(linear_problem, exactly_robust, attack, norm, eps):
    model, images, labels = linear_problem(2)
    result = attack(model, images, labels, norm, eps, steps=100, batch_size=16)

    assert 5 <= result.robust.sum() <= 35
    assert torch.equal(result.robust, exactly_robust(model, images, labels, norm, eps))
    assert set(result.broken_by) == {None, attack.__name__}
    assert torch.equal(result.adversarial[result.robust], images[result.robust])
    distance = (result.adversarial - images).flatten(1).norm(2 if norm == "L2" else torch.inf, dim=1)
    assert distance.max() <= eps + 1e-6


def test_the_seed_decides_the_result(linear_problem):
    problem = linear_problem(10)
    first, again, other = (pgd(*problem, "Linf", 0.2, seed).adversarial for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_saturated_softmax_stops_pgd_with_a_warning_but_not_cw(linear_problem):
    model, images, labels = linear_problem(2)
    expected = cw(model, images, labels, "Linf", 0.3).robust
    for weight in model.parameters():
        weight.data *= 1000

    assert "zero gradients" in pgd(model, images, labels, "Linf", 0.3).warnings[0]
    assert torch.equal(cw(model, images, labels, "Linf", 0.3).robust, expected)


@pytest.mark.parametrize("attack", [pgd, cw])
def test_a_model_that_returns_probabilities_is_no_more_robust_for_it(linear_problem, attack):
    model, images, labels = linear_problem(10)
    expected = attack(model, images, labels, "Linf", 0.02, steps=3)
    found = attack(torch.nn.Sequential(model, torch.nn.Softmax(1)), images, labels, "Linf", 0.02, steps=3)

    assert torch.equal(found.robust, expected.robust)
    assert torch.allclose(found.adversarial, expected.adversarial)


def test_margin():
    logits = torch.tensor([[3.0, 1.0, 2.0], [3.0, 1.0, 2.0]])
    assert margin(logits, torch.tensor([0, 1])).tolist() == [-1, 2]


def test_log_odds():
    logits = torch.tensor([[2.0, 1.0, 5.0]]).log()
    assert log_odds(logits, torch.tensor([0])).exp().item() == pytest.approx(3)
