"""A search that an earlier version began builds its new trials as it built the saved ones."""

import numpy as np
import pytest
import torch

import raysearch
from raysearch import upgrade
from tests.models import published
from tests.project import search
from tests.support import stamps

IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
WIDER = "families.noise.augment.0.gaussian.sigma=[0.05, 0.1]"


@pytest.fixture
def widened(tmp_path, monkeypatch):
    """For a model: the trained models of a search of edition 2 that is widened today."""
    monkeypatch.chdir(tmp_path)
    published.put_photographs("photos", np.random.default_rng(0), count=40)

    def widen(model, side=32):
        settings = {"model": model, "train": {"epochs": 1, "batch_size": 8, "lr": 1e-6}}
        with monkeypatch.context() as earlier:
            earlier.setattr(upgrade, "FORMER_DEFAULTS", upgrade.FORMER_DEFAULTS[:1])
            search("photos", f"data.image_size={side}", **settings)
        trained = stamps("run", "trials/*/*")
        results = raysearch.run("run", overrides=[WIDER], in_process=True)
        assert set(trained.items()) < set(stamps("run", "trials/*/*").items())
        return [results.model(trial) for trial in results.trials["trial_id"]]

    return widen


@pytest.mark.slow
def test_it_keeps_red_first_and_the_order_of_its_head(tmp_path, widened):
    from safetensors.torch import load_file

    folder = tmp_path / "checkpoint"
    settings = published.from_transformers("MobileViTForImageClassification", folder).settings
    head = load_file(folder / "model.safetensors")["classifier.weight"]

    models = widened(settings)

    assert len(models) == 3
    for model in models:
        assert torch.equal(model.network_input(IMAGES), IMAGES)
        torch.testing.assert_close(model.network.classifier.weight, head, atol=1e-3, rtol=0)
    assert "RGB" in (tmp_path / "run" / "manifest.json").read_text()


@pytest.mark.slow
def test_it_takes_a_softmax_for_logits(own_models, widened):
    images = IMAGES[..., :8, :8]
    for model in widened("own_models:with_softmax", side=8):
        assert torch.equal(model(images), model.network(model.network_input(images)))
