"""Weights files as people save them."""

import argparse
import json
import os

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from raysearch.errors import InputError
from raysearch.models import build_model
from raysearch.models.weights import load_weights, read_weights_file
from raysearch.spec.recipe import Model


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 3))


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


WRAPPED = {
    "plain": lambda state: state,
    "state_dict": lambda state: {"state_dict": state, "epoch": 3},
    "DataParallel": lambda state: under("module.", state),
    "compiled": lambda state: {
        "model": under("module._orig_mod.", state),
        "optimizer": {"state": {0: torch.ones(1)}},
    },
    "Lightning": lambda state: {
        "state_dict": under("backbone.", state) | {"loss.weight": torch.ones(3)},
        "hyper_parameters": argparse.Namespace(lr=0.1),
    },
    "beside an average": lambda state: {"model": state, "ema": network().state_dict()},
}


@pytest.mark.parametrize("wrapper", [*WRAPPED, "safetensors"])
def test_the_usual_wrappers_are_taken_off(wrapper, tmp_path):
    saved, loaded = network().state_dict(), network()
    if wrapper in WRAPPED:
        torch.save(WRAPPED[wrapper](saved), file := str(tmp_path / "model.pth"))
    else:
        safetensors.torch.save_file(saved, file := str(tmp_path / "model.safetensors"))
    load_weights(loaded, read_weights_file(file), file)
    torch.testing.assert_close(loaded.state_dict(), saved, rtol=0, atol=0)


def test_nothing_in_a_checkpoint_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    torch.save({"state_dict": network().state_dict(), "extra": MakesAFolder()}, tmp_path / "model.pth")
    try:
        assert "state_dict.0.weight" in read_weights_file(str(tmp_path / "model.pth"))
    except InputError as refusal:  # torch does not even let a stand-in have a name from `os`.
        assert "cannot be read as weights" in str(refusal)
    assert not (tmp_path / "made").exists()


def test_two_networks_that_fit_alike_are_not_guessed_between():
    saved = under("teacher.", network().state_dict()) | under("student.", network().state_dict())
    with pytest.raises(InputError, match="several such networks"):
        load_weights(network(), saved, "both.pth")


def built(model, side=32):
    return build_model(model, shape=(3, side, side), classes=3, mean=[0.5] * 3, std=[0.25] * 3)


def test_a_timm_model_in_a_folder_brings_its_weights(tmp_path):
    saved = timm.create_model("test_resnet", num_classes=5)
    safetensors.torch.save_file(saved.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_resnet", "num_classes": 5}
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": saved.pretrained_cfg | config})
    )
    model = built(Model.model_validate(f"local-dir:{tmp_path}"))
    assert torch.equal(model.body.network.conv1[0].weight, saved.conv1[0].weight)


@pytest.mark.parametrize(
    "output",
    [
        "types.SimpleNamespace(logits=logits)",
        "{'logits': logits}",
        "(logits, 2 * logits) if self.training else logits",
    ],
)
def test_logits_are_found_in_what_a_network_returns(output, tmp_path, monkeypatch):
    name = f"net_{abs(hash(output))}"
    (tmp_path / f"{name}.py").write_text(
        "import types, torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, classes): super().__init__()\n"
        f"    def forward(self, images): logits = images.mean((2, 3)); return {output}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = built(Model(function=f"{name}:Net"))
    for training in (True, False):
        assert torch.equal(model.train(training)(torch.ones(2, 3, 32, 32)), torch.full((2, 3), 2.0))
