"""A search that starts from the user's weights, and the files that it depends on."""

import re
import shutil

import pytest
import torch

import raysearch
from raysearch.cluster import submit
from raysearch.data import prepare
from raysearch.errors import InputError
from raysearch.hardware import Hardware
from raysearch.models.fast import Whitening
from raysearch.spec import load_spec
from raysearch.spec.recipe import Model
from raysearch.training.trainer import Trainer, make_model
from tests.support import stamps

LOADER = """
from pathlib import Path

import torch
from own_nets import Net


def make(classes):
    net = Net(classes)  # Its head stays random.
    state = torch.load(Path(__file__).with_name("prod.pth"))
    net.load_state_dict({key: value for key, value in state.items() if "head" not in key}, strict=False)
    return net
"""
ONE_TRIAL = (
    "families={noise: {augment: [gaussian: {sigma: 0.1}]}}",
    "selection.min_clean_accuracy=0%",
    "final.corruptions=null",
)


def accuracy(project, split):
    network, (_, pixels, labels) = project.network().eval(), project.images(split)
    network.load_state_dict(torch.load(project.folder / "prod.pth"))
    return (network(project.normalized(pixels)).argmax(1) == labels).double().mean().item()


def replace_weights(project):
    state = torch.load(project.folder / "prod.pth")
    torch.save(state | {"features.0.bias": state["features.0.bias"] + 0.1}, project.folder / "prod.pth")


def test_the_untouched_model_is_scored_and_z_is_measured_from_it(searched):
    results = raysearch.load(searched.out)
    original = results.summary.set_index("family").loc["original"]
    assert 0.5 < original["test_accuracy"] == pytest.approx(accuracy(searched, "test"))
    assert list(results.selection["min_clean_accuracy"]) == pytest.approx(
        [accuracy(searched, "val") - 0.3] * 3
    )
    assert results.select("original")["min_clean_accuracy"][0] == pytest.approx(accuracy(searched, "val"))
    assert results.configurations["meets_minimum_probability"].notna().all()
    assert "original" not in set(results.trials["family"])
    report = (searched.out / "report.md").read_text()
    assert re.search("Δ .* from the original", report)
    assert "original was trained" in report


def test_trials_start_from_the_weights(project):
    results = project.run("train.lr=1e-9", *ONE_TRIAL)
    trained = results.model("baseline").body.network.head.weight
    torch.testing.assert_close(trained, torch.load(project.folder / "prod.pth")["head.weight"])


def test_a_trained_fast_network_keeps_its_whitening(searched, tmp_path):
    spec = load_spec(searched.spec, [f"model={{name: fast, weights: {tmp_path / 'fast.pth'}}}"])
    data = prepare(spec.data)
    network = make_model(spec.examples[0].replaced(model=Model(name="fast")), data).body.network
    (whitening,) = (name for name, layer in network.named_modules() if isinstance(layer, Whitening))
    torch.save(network.state_dict(), tmp_path / "fast.pth")
    trainer = Trainer(spec.examples[0], 0, data, Hardware.here())
    next(trainer.batches())
    states = (
        each.get_submodule(whitening).cpu().state_dict() for each in (network, trainer.model.body.network)
    )
    torch.testing.assert_close(*states)


@pytest.mark.slow
def test_ids_follow_the_files_content_and_not_its_place(project, searched):
    before = raysearch.load(searched.out).trials["trial_id"]
    assert list(raysearch.load(project.out).trials["trial_id"]) == list(before)
    assert all(path.startswith(str(project.folder)) for path in raysearch.load(project.out).labels["path"])
    replace_weights(project)
    assert set(project.run(*ONE_TRIAL).trials["trial_id"]).isdisjoint(before)


@pytest.mark.slow
def test_evaluate_refuses_other_weights(project, cli):
    replace_weights(project)
    done = cli("evaluate", project.out, "--in-process")
    assert (done.returncode, "prod.pth has changed" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_run_stops_when_its_function_loads_another_checkpoint(project):
    (project.folder / "loader.py").write_text(LOADER)
    settings = ("model=loader:make", *ONE_TRIAL)
    project.run(*settings)
    project.run(*settings, "seeds=[0, 1]")
    before = stamps(project.out)
    replace_weights(project)
    with pytest.raises(InputError, match="now starts from other weights"):
        project.run(*settings)
    assert stamps(project.out) == before


@pytest.mark.slow
def test_a_run_is_evaluated_and_exported_without_the_users_files(project, cli, tmp_path):
    moved = shutil.move(project.out, tmp_path / "moved")
    (project.folder / "prod.pth").unlink()
    (project.folder / "own_nets.py").unlink()
    assert cli("export", moved, "--to", tmp_path / "model.pth").returncode == 0
    assert cli("evaluate", moved, "--all", "--in-process").returncode == 0
    assert len(raysearch.load(moved).summary) == 6


def test_reading_a_run_runs_none_of_its_modules(project, cli):
    for folder in (project.folder, project.out / "run-inputs" / "code"):
        (folder / "own_nets.py").write_text(f"open({str(project.folder / 'ran')!r}, 'w')")
    assert len(raysearch.load(project.out).summary) == 4
    assert cli("report", project.out).returncode == 0
    assert not (project.folder / "ran").exists()


@pytest.mark.slow
def test_weights_too_large_for_a_job_go_through_the_run_folder(searched, tmp_path, monkeypatch):
    monkeypatch.setattr(submit, "JOB_BYTES", 100)
    (job := tmp_path / "job").mkdir()
    spec, kept = submit.send_large_files(load_spec(searched.spec), str(tmp_path / "run"))
    submit.pack_job(spec, job, kept)
    assert {path.name for path in job.iterdir()} == {"spec.yaml", "own_nets.py"}
    results = raysearch.run(job / "spec.yaml", tmp_path / "run", in_process=True)
    assert list(results.trials["trial_id"]) == list(raysearch.load(searched.out).trials["trial_id"])


@pytest.mark.slow
def test_clean_keeps_the_picks_and_a_later_pick_is_trained_again(project, cli, tmp_path):
    results, weights = raysearch.load(project.out), "trials/*/weights.safetensors"
    picks = set(results.summary.query("selected")["trial_id"])
    before, published = stamps(project.out), stamps(project.out, "re*") | stamps(project.out, "results/*")
    assert "2 files" in cli("clean", project.out, "--dry-run").stdout
    assert stamps(project.out) == before
    assert cli("clean", project.out).returncode == 0
    assert {path.parent.name for path in project.out.glob(weights)} == picks
    assert published.items() <= stamps(project.out).items()
    assert raysearch.load(project.out).unfinished == []
    assert "5 already done" in cli("run", project.spec, "--out", project.out, "--in-process").stdout

    # Alone in its family, a trial is the pick whatever its figures are.
    later = next(results.trials[~results.trials["trial_id"].isin(picks)].itertuples())
    refusal = cli("export", project.out, "--trial", later.trial_id, "--to", tmp_path / "a.pth")
    assert "--trial" in refusal.stderr
    alone = f"families.noise.augment=[gaussian: {{sigma: {later.label.removeprefix('σ ')}}}]"
    done = cli("run", project.out, "--set", alone, "--in-process")
    assert (done.returncode, "trained again: 1" in done.stdout) == (0, True)
    assert {path.parent.name for path in project.out.glob(weights)} == picks | {later.trial_id}
    again = raysearch.load(project.out).trials.set_index("trial_id").loc[later.trial_id]
    assert (again.clean_accuracy, again.gaussian_accuracy) == (later.clean_accuracy, later.gaussian_accuracy)
