import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn


@pytest.fixture(scope="session")
def linear_problem():
    """Makes a linear model fitted to the first `classes` handwritten digits, and 40 that it has not seen."""
    digits = load_digits()
    all_images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    all_labels = torch.tensor(digits.target)

    def make(classes):
        images, labels = all_images[all_labels < classes], all_labels[all_labels < classes]
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, classes))
        for _ in range(100):
            gradients = torch.autograd.grad(
                F.cross_entropy(model(images[40:]), labels[40:]), model.parameters()
            )
            for weight, gradient in zip(model.parameters(), gradients, strict=True):
                weight.data -= gradient
        return model.eval(), images[:40], labels[:40]

    return make


@pytest.fixture(scope="session")
def exactly_robust():
    """Which images no point of the ball can flip, for a linear model."""

    @torch.no_grad()
    def solve(model, images, labels, norm, eps):
        weight, bias = model[1].weight.double(), model[1].bias.double()
        pixels = images.flatten(1).double()[:, None]
        slope = weight - weight[labels, None]  # N×K×D: each rival's logit minus the true one.
        if norm == "Linf":
            worst = (pixels + eps * slope.sign()).clamp(0, 1)
        else:  # The optimum is the clipped ray along the slope, where it leaves the ball.
            low, high = torch.zeros(*slope.shape[:2], 1), torch.full((*slope.shape[:2], 1), 1e3)
            for _ in range(60):
                middle = (low + high).double() / 2
                worst = (pixels + middle * slope).clamp(0, 1)
                inside = (worst - pixels).norm(dim=2, keepdim=True) <= eps
                low, high = torch.where(inside, middle, low), torch.where(inside, high, middle)
        return ((worst * slope).sum(dim=2) + bias - bias[labels, None] <= 0).all(dim=1)

    return solve
