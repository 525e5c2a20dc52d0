"""Runs and model files on the same images, what fails, and the gate."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import raysearch
from raysearch.errors import InputError
from raysearch.results.requirements import Requirement
from raysearch.spec import load_spec
from tests.evaluation.test_answers import plain_ece
from tests.support import TINY

FIGURES = ["test_accuracy", "test_gaussian_accuracy", "corruption_accuracy_subset", "ece", "corruption_ece"]


def figures_of_pick(results):
    return results.summary.set_index("trial_id").loc[results.model().origin.trial_id, FIGURES].tolist()


def test_a_runs_confidence_and_failures_agree_with_a_plain_loop(searched):
    results = raysearch.load(searched.out)
    model, (_, pixels, labels) = results.model(), searched.images("test")
    confidence, predicted = (own.numpy() for own in model(pixels).detach().softmax(1).max(1))
    own = f"trial_id == '{model.origin.trial_id}'"

    ece = results.summary.query(own)["ece"].item()
    assert ece == pytest.approx(plain_ece(confidence, predicted == labels.numpy()), abs=1e-5)
    truth = results.labels.query("split == 'test'").set_index("image")["label"]
    answers = results.predictions.query(f"{own} and cell == 'low_light/3'")
    names = np.array(searched.classes)[truth[answers["image"]]]
    right = (answers["predicted"] == truth[answers["image"]].to_numpy()).groupby(names).sum()
    counted = results.class_corruptions.query(f"{own} and corruption == 'low_light'")
    assert counted.set_index("class_name")["correct"].to_dict() == right.to_dict()
    clean = results.predictions.query("measure == 'clean'").set_index(["trial_id", "image"])["predicted"]
    assert len(results.damage)
    for row in results.damage.itertuples():
        assert searched.classes[clean[row.trial_id, row.image]] == row.class_name != row.predicted
    assert "Weak spot: under" in (searched.out / "report.md").read_text()


def test_a_report_is_a_gate(searched, cli, tmp_path):
    out = shutil.copytree(searched.out, tmp_path / "run")
    verdict = raysearch.load(out).verdict
    value = verdict["measures"]["corruption_accuracy"]["value"]

    met = cli("report", out, "--json", "--require", f"corruption_accuracy >= {value}")
    unmet = cli("report", out, "--require", f"corruption_accuracy > {100 * value}%")

    assert (met.returncode, unmet.returncode) == (0, 3) and "NOT MET" in unmet.stdout
    assert json.loads(met.stdout).items() >= verdict.items()
    (out / "results" / "verdict.json").write_text("{}")
    assert raysearch.load(out).verdict == verdict


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("accuracy >= 70%", "does not measure `accuracy`"),
        ("corruption_accuracy >= 70%", "does not measure"),
        ("map50 >= 70%", "does not measure"),
        ("mce < 1", "does not measure"),
        ("test_accuracy >= 70", "Write 70%"),
        ("test_accuracy >= 20ms", "not measured in ms"),
        *(
            (text, "should be such as")
            for text in ("test_accuracy", "test_accuracy >=", "ece < first1", "ece = 0")
        ),
    ],
)
def test_a_bad_rule_is_refused_before_any_work(cli, tmp_path, rule, cause):
    (tmp_path / "space.yaml").write_text(json.dumps(TINY))
    done = cli("run", tmp_path / "space.yaml", "--out", tmp_path / "run", "--in-process", "--require", rule)
    assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("rule", "is_met"),
    [("ece<=first", False), ("ece <= first + 1%", True), ("ece < 0.05", True), ("test_accuracy > 0", False)],
)
def test_a_rule_is_judged_on_the_trial_that_ships_and_never_met_by_nothing(rule, is_met):
    summary = pd.DataFrame({"family": ["a", "b", "b"], "trial_id": list("123"), "ece": [0.03, 0.04, 0.09]})
    first = {"family": "a", "trial_id": "1", "trial_ids": ["1"], "measures": {}}
    model = {"family": "b", "trial_id": "2", "trial_ids": ["2", "3"], "measures": {}}
    assert Requirement.read(rule, load_spec(TINY)).judge(model, first, summary)["met"] is is_met


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("test_accuracy >= first - 0.5", "needs its %"),
        ("test_accuracy >= first - 1", "needs its %"),
        ("ece <= first + 0.02", "needs its %"),
        ("ece < 1", "Write 70%"),
        ("test_accuracy >= -1%", "never below 0"),
        ("mce <= 80", "is a ratio"),
        ("mce <= first + 2", "is a ratio"),
        ("parameters >= first - 10%", "not measured in %"),
    ],
)
def test_a_rule_that_would_pass_by_accident_is_refused(rule, cause):
    with pytest.raises(InputError, match=cause):
        Requirement.read(rule, load_spec({"data": {"source": "cifar10"}, "model": "small"}))


def test_latencies_are_compared_only_within_one_runtime():
    def judged(rule, first_runtime):
        summary = pd.DataFrame({"family": ["a", "b"], "trial_id": ["a", "b"], "latency_ms": [9.0, 3.0]})
        summary["latency_runtime"] = [first_runtime, "onnxruntime"]
        first, model = ({"family": name, "trial_id": name, "measures": {}} for name in "ab")
        result = Requirement.read(rule, load_spec(TINY)).judge(model, first, summary)
        return result["met"], result["limit"]

    assert judged("latency_ms <= first", "onnxruntime") == (True, 9)
    assert judged("latency_ms <= first", "torch") == (False, None)
    assert judged("latency_ms <= 20ms", "torch") == (True, 20)


@pytest.mark.slow
def test_a_report_of_unfinished_work_meets_no_rule(searched, cli, tmp_path):
    out = shutil.copytree(searched.out, tmp_path / "run")
    assert cli("report", out, "--require", "test_accuracy > 0").returncode == 0
    trials = raysearch.load(out).trials
    unpicked = trials[~trials["config_id"].isin(raysearch.load(out).selection["config_id"])]
    shutil.rmtree(out / "trials" / unpicked["trial_id"].iloc[0])
    shutil.rmtree(out / "results")

    done = cli("report", out, "--json", "--require", "test_accuracy > 0")

    assert done.returncode == 1 and "unfinished" in done.stderr
    assert [rule["met"] for rule in json.loads(done.stdout)["requirements"]] == [False]


@pytest.mark.slow
def test_runs_of_two_sizes_and_an_onnx_export_get_the_figures_that_the_runs_gave(searched, cli, tmp_path):
    large = raysearch.load(searched.out)
    space = json.loads(searched.spec.read_text()) | {"model": "small", "selection": {"sigmas": [0.2]}}
    space |= {"data": {"source": str(searched.folder / "photos"), "image_size": 12}}
    space |= {"families": {"bass": space["families"]["bass"]}}
    small = raysearch.run(space, tmp_path / "small", in_process=True)
    file = tmp_path / "file.onnx"
    assert "Verdict: " in cli("export", tmp_path / "small", "--to", file).stdout
    (tmp_path / "file.onnx.json").unlink()
    attack = "final.attacks=[{name: pgd, images: 4, steps: 1}]"

    done = cli(
        "compare",
        searched.out,
        tmp_path / "small",
        file,
        "--set",
        attack,
        "--out",
        tmp_path / "out",
        "--in-process",
        "--json",
    )

    assert done.returncode == 0, done.stderr
    results = raysearch.load(tmp_path / "out")
    found = results.summary.set_index("family")[FIGURES]
    assert found.loc["run"].tolist() == pytest.approx(figures_of_pick(large), abs=1e-5)
    assert found.loc["file"].tolist() == pytest.approx(found.loc["small"].tolist(), abs=1e-5)
    # The smaller model's images are damaged at the larger size, so only its clean figures are its run's.
    in_its_run = dict(zip(FIGURES, figures_of_pick(small), strict=True))
    for figure in ("test_accuracy", "ece"):
        assert found.loc["small", figure] == pytest.approx(in_its_run[figure], abs=1e-5)
    assert [model["family"] for model in json.loads(done.stdout)["models"]] == ["run", "small", "file"]
    assert list(results.attacks["family"]) == ["run", "small"] and "`file` is not attacked" in done.stderr
    with pytest.raises(InputError, match=r"No image .* test split"):
        raysearch.compare(
            file, file, data=searched.folder / "photos" / "train", out=tmp_path / "x", in_process=True
        )


@pytest.mark.slow
def test_the_gate_passes_a_better_model_and_stops_a_worse_one(searched, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(searched.folder)
    torch.manual_seed(0)
    torch.save(searched.network().state_dict(), weak := tmp_path / "weak.pth")
    shared = ["own_nets:Net"] * 2 + ["--data", "photos", "--mean", "0.4,0.5,0.6", "--std", "0.1,0.2,0.3"]
    shared += ["--set", "final.corruptions=null", "--set", "data.classes=alphabetical", "--in-process"]
    shared += ["--require", "test_accuracy >= first - 1%", "--json"]

    worse, better = (
        cli("compare", *shared, "--weights", first, "--weights", second, "--out", tmp_path / str(number))
        for number, (first, second) in enumerate([("prod.pth", weak), (weak, "prod.pth")])
    )

    assert (worse.returncode, better.returncode) == (3, 0)
    assert json.loads(worse.stdout)["reason"] == "pick_unusable"
    verdict = json.loads(better.stdout)
    assert (verdict["decision"], verdict["family"]) == ("use", "prod")
    assert (
        0 < verdict["measures"]["test_accuracy"]["low"] < verdict["measures"]["test_accuracy"]["difference"]
    )
