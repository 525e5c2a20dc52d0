import pandas as pd
import pytest
import torch
from torch import nn

from raysearch.analysis import analyze
from raysearch.spec.final import Analyses


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def net():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(inplace=True), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3)).eval()


@pytest.fixture
def images():
    return torch.rand(12, 3, 8, 10)


@pytest.fixture
def labels():
    return torch.arange(12) % 3


@pytest.fixture
def table():
    """An analysis's table of the same name, as a DataFrame."""

    def run(name, model, images, labels, **settings):
        return pd.DataFrame(analyze(name, model, images, labels, Analyses(**settings)).tables[name])

    return run
