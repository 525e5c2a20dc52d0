"""A new way of adapting a model takes a record and a procedure, both of which are in this file."""

import json
import sys
from dataclasses import replace

import pytest
import torch

import raysearch
from raysearch.data import prepare
from raysearch.hardware import Hardware
from raysearch.spec import adaptation, load_spec
from raysearch.training.procedures import Procedure
from raysearch.training.trainer import Trainer
from tests.support import TINY

SPACE = TINY | {"families": {"biases": {"train": {"freeze": "weights"}}}, "train": {"epochs": 2}}


class BiasesAlone(Procedure):
    def freeze(self, model):
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.endswith("bias"))

    def seconds(self, configuration, images, speeds, *, is_first):
        return 7200.0


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(sys.modules, "biases_alone", sys.modules[__name__])
    record = replace(
        adaptation.FINE_TUNE,
        title="with its biases tuned",
        freeze="weights",
        from_trained=None,
        procedure="biases_alone:BiasesAlone",
        rates={"sgd": 0.03},
    )
    monkeypatch.setattr(adaptation, "ADAPTATIONS", [*adaptation.ADAPTATIONS, record])


def test_it_is_trained_scored_and_exported_at_its_own_rate(tmp_path):
    spec = load_spec(SPACE)
    untrained = Trainer(spec.examples[1], 0, prepare(spec.data), Hardware(torch.device("cpu"), 1)).model

    results = raysearch.run(SPACE, tmp_path / "run", in_process=True)

    row = results.trials.set_index("family").loc["biases"]
    assert (row["status"], row["train_lr"], results.unfinished) == ("completed", 0.03, [])
    trained = [parameter for _, parameter in results.model("biases").named_parameters()]
    for (name, before), after in zip(untrained.named_parameters(), trained, strict=True):
        assert before.equal(after) != name.endswith("bias"), name
    results.export("biases", tmp_path / "model.pth")
    assert (tmp_path / "model.pth").exists()


@pytest.mark.slow
def test_the_estimate_asks_it_for_its_cost(tmp_path, cli):
    (file := tmp_path / "space.yaml").write_text(json.dumps(SPACE))
    plan = json.loads(cli("plan", file, "--out", tmp_path / "run", "--estimate", "--json").stdout)
    assert plan["estimate"]["search_seconds"] >= 7200
