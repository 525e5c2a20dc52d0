"""Whole runs in this process, and what a changed spec makes them do again."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import raysearch
from raysearch.data import prepare
from raysearch.results.jobs import pending_jobs
from raysearch.results.run_state import RunState
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from tests.support import TINY, stamps

SPACE = TINY | {
    "seeds": [0, 1],
    "families": TINY["families"]
    | {"same|<b>": {"augment": [{"patch_gaussian": {"width": 3, "sigma": 0.5}}]}},
    "final": {
        "corruptions": {"images": 30},
        "attacks": [{"name": "autoattack", "eps": 0.4, "images": 10, "shard": 5}],
    },
}
WIDTHS = "families.noise.augment.0.patch_gaussian.width"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("first")
    raysearch.run(SPACE, out=out, in_process=True)
    return out


@pytest.fixture
def out(first, tmp_path):
    return shutil.copytree(first, tmp_path / "copy")


def again(out, *overrides):
    """The results, and the records that this run wrote."""
    before = stamps(out, "*/*/*.json")
    results = raysearch.run(SPACE, out=out, overrides=overrides, in_process=True)
    after = stamps(out, "*/*/*.json")
    assert before.items() <= after.items(), "no record is rewritten or lost"
    new = [name for name in after.keys() - before.keys() if not name.startswith("run-inputs")]
    return results, [json.loads((out / name).read_text())["record"] for name in new]


def test_the_tables_agree_with_each_other_and_with_the_model(first):
    results = raysearch.load(first)
    trials = pd.read_parquet(first / "results" / "trials.parquet")
    assert (len(trials), trials["trial_id"].nunique(), set(trials["status"])) == (8, 6, {"completed"})
    assert set(trials["patch_gaussian_width"].dropna()) == {3, 6}
    noise = results.gaussian.query("split == 'validation'").groupby("trial_id")["accuracy"].mean()
    np.testing.assert_allclose(trials["gaussian_accuracy"], noise[trials["trial_id"]])
    picks = raysearch.select(trials, min_clean_accuracy="baseline - 20%")
    assert list(picks["config_id"]) == list(results.selection["config_id"])

    cells = results.corruptions.assign(error=lambda table: 1 - table["accuracy"])
    assert (len(cells), set(cells["source"]), set(cells["total"])) == (6 * 75, {"generated"}, {30})
    errors = cells.groupby(["family", "trial_id", "corruption"])["error"].sum().unstack()
    mce = (errors / errors.loc["baseline"].mean()).mean(axis=1)
    summary = results.summary.set_index(["family", "trial_id"])
    np.testing.assert_allclose(summary["mce"], mce[summary.index])
    assert (list(results.attacks["total"]), set(results.attacks["screen"])) == ([10] * 6, {True})

    images, labels = prepare(load_spec(SPACE).data).test.on("cpu")
    model = results.model("noise")
    accuracy = (model(images / 255).argmax(1) == labels).double().mean().item()
    assert not model.training
    assert summary.loc["noise"].query("seed == 0")["test_accuracy"].item() == accuracy > 0.5


def test_test_images_reach_only_the_picks(first):
    results = raysearch.load(first)
    tested = set(results.gaussian.query("split == 'test'")["trial_id"])
    assert tested == set(results.trials.merge(results.selection, on=["family", "config_id"])["trial_id"])
    assert set(results.trials["split"]) == {"validation"}


def test_the_same_command_again_does_nothing(out):
    assert again(out)[1] == []


def test_a_wider_grid_trains_only_the_new_points_and_a_narrower_one_hides_the_rest(out):
    results, new = again(out, f"{WIDTHS}=[3, 6, 8]", "final.corruptions=null")
    assert [record["settings"]["patch_gaussian_width"] for record in new if "trial_id" in record] == [8, 8]
    assert len(results.trials) == 10
    results, new = again(out, f"{WIDTHS}=3", "seeds=[0]", "final.corruptions=null")
    assert (len(results.trials), new) == (3, [])


@pytest.mark.slow
def test_another_attack_computes_only_that_attack(out):
    attacks = json.dumps([*SPACE["final"]["attacks"], {"name": "cw", "eps": [0.02, 0.05], "images": 10}])
    results, new = again(out, f"final.attacks={attacks}")
    assert {record["settings"]["name"] for record in new} == {"cw"}
    assert len(results.attacks) == 6 * 3


def test_another_split_and_other_sigmas_score_again_and_train_nothing(out):
    results, new = again(
        out, "selection.split=test", "selection.sigmas=[0.3]", "final={corruptions: null, attacks: []}"
    )
    assert not [record for record in new if "trial_id" in record]
    assert sum(record["kind"] == "gaussian" for record in new) == 6
    assert {record["kind"] for record in new} <= {"gaussian", "samples", "training_images"}
    assert (set(results.trials["split"]), set(results.gaussian["sigma"])) == ({"test"}, {0.3})
    assert "test set" in (out / "report.md").read_text()


def test_changed_data_is_never_mixed_with_old_results(out, first):
    results, _ = again(out, "data.train_limit=64", "seeds=[0]", "final={corruptions: null, attacks: []}")
    assert len(results.trials) == 4
    assert not set(results.trials["trial_id"]) & set(raysearch.load(first).trials["trial_id"])


def test_evaluate_analyze_report_and_export(out, cli, tmp_path):
    before = raysearch.load(out)
    loser = next(iter(set(before.trials["trial_id"]) - set(before.summary["trial_id"])), None)
    assert cli("evaluate", out, "--all", "--in-process").returncode == 0
    assert cli("analyze", out, "--only", "heat_map", "--images", 8, "--in-process").returncode == 0
    assert cli("analyze", out, "--only", "spectrum", "--in-process").returncode == 0
    results = raysearch.load(out)
    assert len(results.summary) == 8
    assert results.summary["selected"].sum() == 6
    assert set(results.heat_map["family"]) == set(results.selection["family"])
    assert again(out)[1] == []

    (out / "report.html").unlink()
    assert cli("report", out).returncode == 0
    assert "same|<b>" not in (out / "report.html").read_text()
    assert "same|<b>" in cli("select", out).stdout

    choice = ["--trial", loser[:6]] if loser else ["--family", "noise"]
    assert cli("export", out, *choice, "--to", tmp_path / "model.pt2").returncode == 0
    program = "import sys, torch; model = torch.export.load('model.pt2').module()\n"
    program += "print(model(torch.ones(5, 1, 8, 8))[0].tolist())"
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{program}; assert 'raysearch' not in sys.modules"], cwd=tmp_path
    )
    expected = results.model(loser or "noise")(torch.ones(1, 1, 8, 8))[0].tolist()
    assert json.loads(printed) == pytest.approx(expected, abs=1e-4)


def test_a_reference_is_scored_never_selected_and_can_normalise(out, tmp_path):
    raysearch.load(out).export("noise", tmp_path / "old.pt2")
    results, _ = again(out, f"references.old={tmp_path / 'old.pt2'}", "final.corruptions.normalize_by=old")
    assert "old" not in set(results.selection["family"])
    summary = results.summary.set_index("family")
    assert (summary.loc["old", "mce"], summary.loc["old", "reference"]) == (1, True)
    assert summary.loc["noise"].query("seed == 0")["mce"].item() == pytest.approx(1, abs=0.02)
    assert "old" in set(results.attacks["family"])


def test_budgets_that_are_attacked_together_each_get_their_record(out):
    together = "final.attacks=[{eps: [0.4, 0.6, 0.5], images: 10, shard: 5}]"
    state = RunState(
        load_spec(SPACE, [together]), (saved := RunState.open(Folder(out))).manifest, saved.folder
    )
    assert {(job.evaluation.eps, job.evaluation.further_eps) for job in pending_jobs(state)} == {
        (0.6, (0.5,))
    }
    results, written = again(out, together)
    models = results.attacks["trial_id"].nunique()
    found = sorted((each["settings"]["eps"], each["settings"]["start"]) for each in written)
    assert found == sorted(models * [(0.5, 0), (0.5, 5), (0.6, 0), (0.6, 5)])
    assert results.unfinished == [] and set(results.attacks["eps"]) == {0.4, 0.5, 0.6}


def test_official_files_are_used_where_given_and_checked_before_training(tmp_path):
    out = tmp_path / "run"
    images, labels = prepare(load_spec(SPACE | {"data": {"source": "digits"}}).data).test.on("cpu")
    (folder := tmp_path / "digits-c").mkdir()
    np.savez(
        tmp_path / "d.npz",
        x_train=images[:200],
        y_train=labels[:200],
        x_test=images[200:],
        y_test=labels[200:],
    )
    cells = torch.cat([images[200:]] * 4 + [images[200:] * 0]).permute(0, 2, 3, 1)
    np.save(folder / "fog.npy", cells)
    np.save(folder / "labels.npy", labels[200:].repeat(5))
    data = f"data={{source: {tmp_path / 'd.npz'}, validation: 50}}"
    before = stamps(out)
    with pytest.raises(raysearch.InputError, match="snow"):
        again(out, data, f"final.corruptions={{source: {folder}, names: [fog, snow]}}")
    assert stamps(out) == before
    final = f"final={{corruptions: {{source: {folder}, names: fog}}, attacks: [], balanced_images: true}}"
    results, _ = again(out, data, final, "seeds=[0]")
    accuracy = results.corruptions.query("family == 'baseline'").set_index("severity")["accuracy"]
    clean = results.summary.query("family == 'baseline'")
    assert set(results.corruptions["source"]) == {"official"}
    assert accuracy[5] < accuracy[1] == clean["test_accuracy"].item()
    assert clean["balanced_images_accuracy"].item() == results.corruptions["balanced_images_accuracy"][0]
