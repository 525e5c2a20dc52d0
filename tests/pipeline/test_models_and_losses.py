"""A family may give its own model, and a recipe its own loss."""

import json
import shutil

import jsonschema
import pytest
import torch
from PIL import Image

import raysearch
from raysearch import InputError
from raysearch.spec import load_spec
from raysearch.spec.recipe import BUILT_IN_LOSSES
from raysearch.spec.schema import spec_schema
from raysearch.tasks.classification.losses import LOSSES
from tests.support import TINY, new_state

SHORT = TINY | {"train": TINY["train"] | {"epochs": 2}}
NETWORKS = {
    "networks": {"model": ["small", "wrn-10-1"]},
    "late": {"model": "wrn-10-1", "augment": [{"cutout": {"width": 2}}], "train": {"augment_from": 0.5}},
}
LOSS_MODULE = """
import torch.nn.functional as F

def same(logits, labels):
    return F.cross_entropy(logits, labels)

def focal(logits, labels):
    losses = F.cross_entropy(logits, labels, reduction="none")
    return (1 - (-losses).exp()) ** 2 * losses

def number(logits, labels):
    return 1.0

def one_argument(logits):
    return logits.sum()
"""


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    out = tmp_path_factory.mktemp("models")
    raysearch.run(SHORT | {"families": NETWORKS}, out, in_process=True)
    return out


def test_each_family_trains_its_own_model(searched):
    results = raysearch.load(searched)
    trials = results.trials
    assert not results.unfinished
    assert list(trials["model"]) == ["small", "small", "wrn-10-1", "wrn-10-1"]
    assert list(trials["label"])[2:] == ["wrn-10-1", "W 2, wrn-10-1, augment_from 0.5"]
    assert trials["trial_id"][0] == trials["trial_id"][1]
    sizes = [sum(each.numel() for each in results.model(own).parameters()) for own in trials["trial_id"]]
    assert sizes[0] == sizes[1] != sizes[2] == sizes[3]
    assert list(trials["start_id"].notna()) == [False, False, True, True]
    assert all("model" in table for table in (results.selection, results.configurations, results.summary))
    assert "digits · small, wrn-10-1" in (searched / "report.md").read_text()


def test_a_familys_model_is_exported_and_predicts(searched, tmp_path, cli):
    assert cli("export", searched, "--family", "late", "--to", tmp_path / "late.pth").returncode == 0
    assert json.loads((tmp_path / "late.pth.json").read_text())["model"] == "wrn-10-1"
    Image.new("L", (8, 8)).save(tmp_path / "blank.png")
    answer = raysearch.load(searched).model("late")(torch.zeros(1, 1, 8, 8)).argmax().item()
    printed = cli("predict", searched, tmp_path / "blank.png", "--family", "late").stdout
    assert printed.splitlines()[1].split(",")[1] == str(answer)


@pytest.mark.slow
def test_the_estimate_covers_another_model(searched, tmp_path, cli):
    shutil.copytree(searched, tmp_path / "run")
    wider = "families.networks.model=[small, wrn-10-1, wrn-10-2]"
    plan = json.loads(cli("plan", tmp_path / "run", "--set", wider, "--estimate", "--json").stdout)
    assert (plan["total"], plan["done"]) == (4, 3)  # The baseline is also in the family, and counts once.
    largest = max(file.stat().st_size for file in searched.glob("trials/*/weights.safetensors"))
    assert plan["estimate"]["disk_bytes"] > 6 * largest  # Five sets of weights, and those are larger.


def test_a_pretrained_and_an_untrained_model_in_one_family_each_get_their_rate():
    family = {"model": ["small", {"timm": "resnet18", "pretrained": True}]}
    spec = load_spec({"data": {"source": "digits"}, "families": {"x": family}})
    assert [example.train.lr for example in spec.spaces["x"].examples()] == [0.1, 0.001]


def test_a_model_has_one_id_wherever_it_is_given(tmp_path):
    shared = new_state(tmp_path, TINY | {"model": "resnet18"}).entries()[1]
    own = new_state(tmp_path, TINY, ["families.noise.model=resnet18"]).entries()[1]
    assert own.trial.trial_id == shared.trial.trial_id


def test_settings_change_the_shared_model_and_a_network_replaces_it():
    families = {"scratch": {"model": {"pretrained": False}}, "other": {"model": "small"}}
    shared = {"timm": "resnet18", "pretrained": True}
    spec = {"data": {"source": "digits"}, "model": shared, "families": families}
    jsonschema.validate(spec, spec_schema())
    found = [(each.settings["model"], each.train.lr) for each in load_spec(spec).examples]
    assert found == [("resnet18 pretrained", 0.001), ("resnet18", 0.1), ("small", 0.1)]


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ({"model": ["small", "huge"]}, "families.x.model = huge: should be small"),
        ({"model": {"name": "small", "weights": "a.pth"}}, "only the shared `model`"),
        ({"train": {"loss": "focal"}}, "should be cross_entropy or module:function"),
        ({"train": {"loss": "a:b", "label_smoothing": 0.1}}, "`label_smoothing` is not passed"),
    ],
)
def test_a_model_or_a_loss_that_cannot_work_is_refused(family, message):
    with pytest.raises(InputError, match=message):
        load_spec({"data": {"source": "digits"}, "families": {"x": family}})


@pytest.fixture
def with_loss(tmp_path):
    (tmp_path / "own_losses.py").write_text(LOSS_MODULE)

    def run(loss):
        spec = SHORT | {"code": str(tmp_path), "families": {"losses": {"train": {"loss": loss}}}}
        return raysearch.run(spec, tmp_path / "run", in_process=True)

    return run


def test_every_built_in_loss_has_its_function():
    assert tuple(LOSSES) == BUILT_IN_LOSSES


@pytest.mark.slow
def test_a_users_loss_trains_and_its_source_is_in_the_id(with_loss, tmp_path):
    trials = with_loss(["own_losses:same", "own_losses:focal"]).trials
    assert list(trials["train_loss"]) == ["cross_entropy", "own_losses:same", "own_losses:focal"]
    assert set(trials["model"]) == {"small"}
    files = (tmp_path / "run" / "trials" / own / "weights.safetensors" for own in trials["trial_id"])
    baseline, same, focal = (file.read_bytes() for file in files)
    assert baseline == same != focal

    (tmp_path / "own_losses.py").write_text(LOSS_MODULE.replace("** 2", "** 1.5"))
    again = with_loss("own_losses:focal").trials
    assert list(again["trial_id"].isin(trials["trial_id"])) == [True, False]


@pytest.mark.parametrize(
    ("name", "message"), [("number", "should return a tensor"), ("one_argument", "called as function")]
)
def test_a_faulty_loss_stops_the_run_before_training(with_loss, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        with_loss(f"own_losses:{name}")
    assert not list(tmp_path.glob("run/trials/*"))
