import sys

import pytest
import torch

OWN_MODELS = """
from torch import nn

def linear(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, classes))

def with_softmax(classes):
    return linear(classes).append(nn.Softmax(1))

def one_logit(classes):
    network = linear(1)
    nn.init.zeros_(network[1].weight)
    nn.init.constant_(network[1].bias, 0.25)
    return network

def one_probability(classes):
    return one_logit(classes).append(nn.Sigmoid())

def seven_classes(classes):
    return linear(7)

def not_a_module(classes):
    return "resnet"

def broken(classes):
    raise KeyError("weights")
"""


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def own_models(tmp_path, monkeypatch):
    """Makes the module `own_models` importable."""
    (tmp_path / "own_models.py").write_text(OWN_MODELS)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_models", None)


@pytest.fixture
def cached_squeezenet(tmp_path, monkeypatch):
    """Puts weights for torchvision's squeezenet1_1 in an empty cache, so that nothing is downloaded."""
    from torchvision import models

    network = models.squeezenet1_1().eval()
    folder = tmp_path / "hub" / "checkpoints"
    folder.mkdir(parents=True)
    torch.save(network.state_dict(), folder / models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return network
