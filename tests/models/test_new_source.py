"""A new source of models, whole in this file. It can be searched, audited and exported."""

import numpy as np
import pytest
import torch
from torch import nn

from raysearch import InputError
from raysearch.models.sources import SOURCES
from raysearch.models.sources.base import ModelSource
from raysearch.store.interface import Interface, ModelInput, ModelOutput
from tests.project import accuracy, audit, put, search

MODEL = {"library": "shelf:left-edge", "pretrained": True}


class Shelf(ModelSource):
    """Its one model reads the colour of an image's left edge, which a centre crop would cut off."""

    frames_a_search = True

    def interface(self, model, saved=(), content=None):
        taken = ModelInput(size=(8, 8), channels=3, fit="squash", bgr=True, value_range=(0, 255))
        return Interface(taken, ModelOutput("logits", ("red", "blue")), ("the shelf",))

    def build(self, model, request):
        head = nn.Linear(3 * 4, request.classes or 2, bias=False)
        if request.pretrained:
            head.weight.data.zero_()
            head.weight.data[:2, [0, 8]] = torch.tensor([[-0.02, 0.02], [0.02, -0.02]])
        return nn.Sequential(nn.AdaptiveAvgPool2d((1, 4)), nn.Flatten(), head)


@pytest.mark.slow
def test_it_is_searched_audited_and_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for number in range(80):
        pixels = random.integers(0, 100, (16, 48 + number % 3, 3), np.uint8)
        pixels[:, :12, 2 * (number % 2)] += 150
        put(f"{'photos' if number < 60 else 'new'}/{['red', 'blue'][number % 2]}/{number}.png", pixels)
    with pytest.raises(InputError, match=r"source of models .*`shelf`"):
        audit(MODEL)
    monkeypatch.setitem(SOURCES, "shelf", Shelf())

    searched = search("photos", "train.epochs=1", "train.lr=1e-9", model=MODEL)
    searched.export("baseline", "model.pt2")
    searched.export("baseline", "model.pth")

    assert accuracy(searched, "baseline") == 1
    for model in (MODEL, "model.pt2", MODEL | {"weights": "model.pth"}):
        assert accuracy(audit(model, "new")) == 1
