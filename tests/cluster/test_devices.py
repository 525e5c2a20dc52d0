"""One trial on two CPU processes: on a real Ray of two nodes with a core each, and in process."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import raysearch
from tests.support import ROOT, TINY, assert_same_tables, is_gone, loopback_cluster, wait_for

pytestmark = pytest.mark.cluster
EPOCH, TRIAL = 8, 24
SPACE = TINY | {
    "model": "ranked:network",
    "train": TINY["train"] | {"crop": False, "devices": 2},
    "families": {"noisy": {"augment": ["ranked:noisy"]}},
    "selection": {"min_clean_accuracy": 0, "sigmas": 0.2},
    "resources": TINY["resources"] | {"checkpoint_seconds": 0},
}


@pytest.fixture(scope="module")
def cluster(module_lab):
    shutil.copy(ROOT / "tests" / "training" / "ranked.py", module_lab.project)
    with loopback_cluster(num_cpus=1) as cluster:
        cluster.add_node(num_cpus=1)
        yield cluster


@pytest.fixture(scope="module")
def search(module_lab, cluster, tmp_path_factory):
    def search(changes, where="ray", code=0):
        out = tmp_path_factory.mktemp("run")
        module_lab.spec.write_text(json.dumps(SPACE | changes))
        module_lab.start(
            "--out", out, *(["--address", cluster.address] if where == "ray" else ["--in-process"])
        )
        if code != 1:
            return out, module_lab.finish(code)
        assert module_lab.drivers[-1].wait() != 0
        return out, module_lab.log.read_text()

    return search


@pytest.fixture(scope="module")
def undisturbed(module_lab, search):
    out, _ = search({})
    ranks = [module_lab.steps(f"rank{rank}") for rank in (0, 1)]
    assert [len(steps) for steps in ranks] == [TRIAL, TRIAL]
    assert len({raylet for steps in ranks for _, raylet in steps}) == 2, "a rank on each node"
    module_lab.reset()
    return out


def weights(out):
    return [Path(file).read_bytes() for file in sorted(out.glob("trials/*/weights.safetensors"))]


def test_two_devices_match_one_to_rounding_error(lab, search):
    recipes = {
        "plain": {},
        "accumulated": {"accumulate": 2, "optimizer": "adamw", "lr": 0.003},
        "late": {"augment_from": "50%"},
    }
    families = {
        name: {"augment": ["ranked:same"], "train": train | {"devices": [1, 2]}}
        for name, train in recipes.items()
    }
    out, output = search({"families": families})
    assert "2 × (1 CPU) for each trial" in output
    results = raysearch.load(out)
    assert len(results.trials) == 7 and results.trials["clean_accuracy"].min() > 0.5
    for _, pair in results.trials.query("family != 'baseline'").groupby("family"):
        one, two = (results.model(trial_id).state_dict() for trial_id in pair["trial_id"])
        torch.testing.assert_close(one, two, rtol=0, atol=2e-5)
        losses = results.epochs.pivot(index="epoch", columns="trial_id", values="loss")[pair["trial_id"]]
        assert list(losses.iloc[:, 0]) == pytest.approx(list(losses.iloc[:, 1]), rel=1e-5)


@pytest.mark.parametrize(
    ("where", "rank"),
    [
        pytest.param("ray", 0, marks=pytest.mark.exhaustive),
        ("ray", 1),
        pytest.param("in process", 1, marks=pytest.mark.exhaustive),
    ],
)
def test_a_killed_rank_costs_the_unfinished_epoch_and_changes_nothing(lab, search, undisturbed, where, rank):
    (lab.control / f"kill-{rank}").write_text(str(EPOCH + 3))
    out, output = search({}, where)
    assert "lost its worker" in output
    assert len(lab.steps(f"rank{rank}")) == TRIAL + 3
    assert weights(out) == weights(undisturbed) != []
    assert_same_tables(raysearch.load(out), raysearch.load(undisturbed))
    wait_for(lambda: all(is_gone(pid) for pid, _ in lab.steps("rank1")))


@pytest.mark.parametrize("where", [pytest.param("ray", marks=pytest.mark.exhaustive), "in process"])
def test_an_error_in_another_rank_fails_the_trial_with_its_message(lab, search, where):
    (lab.control / "fail-1").write_text("2")
    out, output = search({}, where, code=1)
    (error,) = raysearch.load(out).trials["error"].dropna()
    assert "rank 1 dislikes this batch" in error
    assert "lost its worker" not in output


def test_streaming_adversarial_training_and_early_stopping_work_together(lab, search):
    train = {"adversarial": {"objective": "trades", "steps": 1}, "lr": [0.1, 0.05, 1e-6], "epochs": 4}
    changes = {
        "model": "small",
        "data": TINY["data"] | {"stream": True},
        "families": {"noisy": {"augment": ["ranked:noisy"], "train": train | {"accumulate": 2}}},
        "selection": {"min_clean_accuracy": "60%", "sigmas": 0.2},
        "search": {"confirm": False, "early_stopping": {"grace_epochs": 2}},
    }
    trials = raysearch.load(search(changes)[0]).trials.query("family == 'noisy'").set_index("train_lr")
    assert trials.loc[0.1, "clean_accuracy"] > 0.6
    assert trials.loc[1e-6, "status"] == "pruned"
    wait_for(lambda: all(is_gone(pid) for pid, _ in lab.steps("rank1")))


@pytest.mark.parametrize(
    ("where", "devices", "cause"),
    [("ray", 4, "2 of 1 CPU"), ("in process", 1024, "too few")],
)
def test_more_devices_than_there_are_exit_2(lab, search, where, devices, cause):
    out, output = search({"train": SPACE["train"] | {"devices": devices, "batch_size": 2048}}, where, code=2)
    assert f"train.devices is {devices}, and" in output and cause in output
    assert not list(out.glob("trials/*"))


def test_doctor_examines_each_node(lab, cluster, cli):
    nodes = json.loads(cli("doctor", "--address", cluster.address, "--json").stdout)
    assert len({node["node"] for node in nodes}) == 2
    for node in nodes:
        assert node["examination"]["images_per_second"] > 0
        assert {check["problem"] for check in node["examination"]["checks"]} == {None}
