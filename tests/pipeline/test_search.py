"""Failures, guided search, confirmation and early stopping, in this process and on a real Ray."""

import json
import shutil
from functools import partial

import pytest
import ray

import raysearch
from raysearch.results.progress import Watcher
from raysearch.store.inputs import CODE
from tests.support import TINY, assert_same_tables, stamps, wait_for

MINE = """
import os
from torch import nn

def net(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))

def fragile(images, generator, mended):
    if len(images) > 2 and not os.path.exists(mended):
        raise ValueError("[red]no luck")
    return images
"""
run = partial(raysearch.run, in_process=True)


@pytest.fixture(params=[True, pytest.param(False, marks=pytest.mark.slow)], ids=["in process", "ray"])
def in_process(request):
    if not request.param:
        request.getfixturevalue("connected")
    return request.param


def test_failures_are_recorded_the_others_go_on_and_only_failures_are_tried_again(tmp_path, cli, in_process):
    (tmp_path / "mine.py").write_text(MINE)
    families = {
        "fragile": {"augment": [{"mine:fragile": {"mended": str(tmp_path / "mended")}}]},
        "hot": {"train": {"lr": 1e30}},
        "blind": {"augment": [{"cutout": {"width": 20}}]},
    }
    (spec := tmp_path / "space.yaml").write_text(
        json.dumps(TINY | {"model": "mine:net", "families": families})
    )
    command = ("run", spec, "--out", tmp_path / "run")
    executor = ["--in-process"] * in_process

    done = cli(*command, *executor)
    trials = raysearch.load(tmp_path / "run").trials.set_index("family")
    assert done.returncode == 1
    assert list(trials["status"]) == ["completed", "failed", "diverged", "completed"]
    assert trials.loc["fragile", "error"] == "ValueError: [red]no luck"
    for sentence in ("[red]no luck", "lower `train.lr`", "hot has no pick", "blind did not reach Z"):
        assert sentence in done.stdout

    (tmp_path / "mended").touch()
    before = stamps(tmp_path / "run", "trials/*/record.json")
    assert cli(*command, *executor).returncode == 0
    assert len(before.items() - stamps(tmp_path / "run").items()) == 1

    assert json.loads(cli("plan", *command[1:], "--json").stdout)["done"] == 4
    (tmp_path / "mine.py").write_text(MINE.replace("nn.Flatten()", "nn.Flatten(), nn.Tanh()"))
    assert json.loads(cli("plan", *command[1:], "--json").stdout)["done"] == 0
    assert "Tanh" not in str(raysearch.load(tmp_path / "run").model("baseline"))  # from the run's own copy
    shutil.rmtree(tmp_path / "run" / CODE)
    with pytest.raises(raysearch.InputError, match="has been edited"):
        raysearch.load(tmp_path / "run").model("baseline")


@pytest.mark.slow
def test_guided_search_grows_from_its_records_and_confirms_the_leaders(tmp_path, in_process):
    axes = {"width": {"low": 1, "high": 8}, "sigma": [0.1, 0.3, 1.0]}
    space = TINY | {"families": {"noise": {"augment": [{"patch_gaussian": axes}]}}}
    first = run(space | {"search": {"method": "optuna", "trials": 5, "confirm": False}}, out=tmp_path).trials
    assert first["config_id"].nunique() == len(first) == 6
    before = stamps(tmp_path, "trials/*/*")

    search = {"method": "optuna", "trials": 7, "confirm": {"top": 2, "seeds": 2}}
    results = raysearch.run(space | {"search": search}, out=tmp_path, in_process=in_process)
    assert before.items() <= stamps(tmp_path).items()
    assert set(first["trial_id"]) < set(results.trials["trial_id"])
    seeds = results.trials.query("family == 'noise'").groupby("config_id").size()
    assert len(seeds) == 7
    assert 2 <= (seeds == 2).sum() <= 4
    assert list(results.selection["seeds"]) == [2, 2]
    assert results.unfinished == []


def test_a_guided_run_reads_back_as_it_ended_with_shared_points_and_none_left(tmp_path, cli):
    def noise(sigma):
        return {"augment": [{"gaussian": {"sigma": sigma}}]}

    families = {"open": noise({"low": 0.1, "high": 0.102}), "fixed": noise(0.1005)}
    results = run(TINY | {"families": families, "search": {"method": "optuna"}}, out=tmp_path)
    assert sorted(results.trials.query("family == 'open'")["gaussian_sigma"]) == [0.1, 0.1005, 0.101, 0.102]
    assert json.loads(cli("status", tmp_path, "--json").stdout)["state"] == "finished"


@pytest.mark.slow
def test_an_interrupt_frees_a_ray_that_the_caller_started(connected, tmp_path, monkeypatch):
    def interrupt(watcher, progress):
        if any(trial.epoch for trial in progress.running):
            raise KeyboardInterrupt

    monkeypatch.setattr(Watcher, "search", interrupt)
    with pytest.raises(KeyboardInterrupt):
        raysearch.run(TINY, out=tmp_path, overrides=["train.epochs=1000000"])
    wait_for(lambda: ray.available_resources().get("CPU") == 2)


@pytest.mark.slow
def test_a_pruned_trial_is_never_picked_and_goes_on_once_early_stopping_is_off(tmp_path, in_process):
    space = TINY | {"families": {"rate": {"train": {"lr": [0.03, 1e-7]}}}}
    space |= {"selection": {"min_clean_accuracy": 0}}
    stopping = space | {"search": {"early_stopping": {"grace_epochs": 2}}}
    run(stopping, out=tmp_path, overrides=["families.rate.train.lr=[0.03]"])  # This sets the bar.
    stopped = raysearch.run(stopping, out=tmp_path, in_process=in_process)
    pruned = stopped.trials.query("status == 'pruned'")
    assert list(pruned["train_lr"]) == [1e-7]
    assert not set(pruned["config_id"]) & set(stopped.selection["config_id"])
    begun = stopped.epochs.merge(pruned[["trial_id"]])
    assert begun["epoch"].max() == 2

    resumed = run(space, out=tmp_path)
    assert set(resumed.trials["status"]) == {"completed"}
    assert len(resumed.epochs.merge(begun)) == len(begun), "the epochs before the stop are kept"


def test_ray_and_this_process_give_the_same_tables(connected, tmp_path):
    final = {
        "corruptions": {"names": ["shot_noise", "fog"], "images": 20},
        "attacks": [{"name": "pgd", "steps": 2, "images": 20, "shard": 10}],
        "analyses": {"names": ["spectrum", "band_accuracy"], "images": 8},
    }
    space = TINY | {"final": final, "selection": TINY["selection"] | {"metric": "pgd"}}
    on_ray = raysearch.run(space, out=tmp_path / "ray")
    assert len(on_ray.corruptions) == 20
    assert_same_tables(run(space, out=tmp_path / "here"), on_ray)


@pytest.mark.slow
def test_ray_shares_a_start_as_this_process_does(connected, tmp_path):
    late = TINY | {"train": TINY["train"] | {"augment_from": "55%"}}
    on_ray = raysearch.run(late, out=tmp_path / "ray")
    assert list(on_ray.epochs.query("epoch == 1")["seconds"]) == [0] * 3
    assert_same_tables(on_ray, run(late, out=tmp_path / "here"))
