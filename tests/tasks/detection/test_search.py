"""Whole runs, and what is taken from them."""

import io
import json
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import raysearch
from raysearch.errors import InputError
from raysearch.evaluation.matches import Matches
from raysearch.evaluation.plan import KINDS
from raysearch.measure.evaluator import Evaluator
from raysearch.pipeline.publish import publish_again
from raysearch.store.folder import Folder
from raysearch.tasks.detection.spec import DETECTION
from tests.hardware.simulation import simulated_gpu
from tests.support import ROOT
from tests.tasks.detection.made_up import MODEL, coco_evaluation, scenes, write_coco, write_voc

pytestmark = pytest.mark.slow


NAME = "<b>r|e_d</b>"
OWN_NETWORK = """
import timm
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torch import nn

def make(num_classes):
    layers = timm.create_model("test_resnet", num_classes=0, global_pool="")
    backbone = nn.Sequential(layers, nn.Conv2d(layers.num_features, 32, 1))
    backbone.out_channels = 32
    anchors = AnchorGenerator([[32]], [[1.0]])
    return FCOS(backbone, num_classes, 64, 64, anchor_generator=anchors, score_thresh=0.01)

def classifier(num_classes):
    return nn.Linear(3, num_classes)
"""


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    source = write_coco(folder / "boxes", {"train": scenes(32), "val": scenes(8, 1), "test": scenes(8, 2)})
    night = write_voc(folder / "night", {"": scenes(6, 3)})
    for file in [*source.rglob("*.json"), *night.rglob("*.xml")]:
        file.write_text(
            file.read_text().replace('"red"', f'"{NAME}"').replace(">red<", f"><![CDATA[{NAME}]]><")
        )
    return {
        "task": "detection",
        "data": {"source": str(source), "image_size": 64, "shifted": {"night": str(night)}},
        "model": MODEL,
        "train": {"epochs": 16, "batch_size": 8, "optimizer": "adamw", "lr": 0.01, "precision": "float32"}
        | {"augment_from": "90%"},
        "search": {"confirm": False},
        "families": {"noise": {"augment": [{"patch_gaussian": {"width": [20, 60], "sigma": 0.5}}]}},
        "selection": {"metric": "absolute", "sigmas": 0.3, "min_clean_accuracy": "baseline - 20%"}
        | {"corruptions": {"names": "saturate", "severities": 1, "images": 4}},
        "final": {"corruptions": {"images": 2}},
        "resources": {"cpu": 1, "gpu": 0},
    }


@pytest.fixture(scope="module")
def out(space, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert raysearch.run(space, folder, in_process=True).unfinished == []
    return folder


@pytest.fixture(scope="module")
def results(out):
    return raysearch.load(out)


def brief(space, *overrides):
    short = ["train.epochs=2", "train.augment_from=0", "data.train_limit=16", "final.corruptions=null"]
    return {"spec": space, "overrides": [*short, "families.noise.augment=[bass]", *overrides]}


def test_a_detector_learns_and_the_rule_ranks_by_map(results):
    assert results.summary["map50"].min() > 0.4
    noise = results.trials.query("family == 'noise'")
    assert (
        results.selection.query("family == 'noise'")["gaussian_accuracy"].item()
        == noise["gaussian_accuracy"].max()
    )
    last = results.epochs.query("epoch == 16").merge(results.trials)
    assert list(last["validation_accuracy"]) == pytest.approx(list(last["clean_accuracy"]), abs=0.02)
    table = results.configurations
    assert table.groupby("family")["win_probability"].sum().tolist() == pytest.approx([1, 1])
    for score in (
        "clean_accuracy",
        "relative_robustness",
        "selection_corruption_accuracy",
        "selection_shifted_accuracy",
    ):
        assert (table[f"{score}_low"] <= table[score]).all() and (
            table[score] <= table[f"{score}_high"]
        ).all()
    assert len(results.starts) == 1 and results.shifted["correct"].isna().all()


def test_the_summary_is_what_pycocotools_makes_of_predicts_boxes(out, results, space, cli):
    paths = results.labels.query("split == 'test'")["path"].tolist()
    predicted = json.loads(cli("predict", out, *paths, "--family", "baseline").stdout)
    truth = json.loads((ROOT / space["data"]["source"] / "annotations/instances_test.json").read_text())
    ids = {image["file_name"]: image["id"] for image in truth["images"]}
    ids = {image["id"]: ids[image["file_name"].rpartition("/")[2]] for image in predicted["images"]}
    expected = coco_evaluation(
        truth, [box | {"image_id": ids[box["image_id"]]} for box in predicted["annotations"]]
    )
    columns = ["test_accuracy", "map50", "map75", "map_small", "map_medium", "map_large"]
    figures = results.summary.query("family == 'baseline'")[columns].fillna(-1).iloc[0]
    assert list(figures) == pytest.approx(expected.stats[:6], abs=1e-6)
    classes = results.classes.query("family == 'baseline'")
    assert list(classes["test_accuracy"]) == pytest.approx(
        expected.eval["precision"][..., 0, 2].mean((0, 1)), abs=1e-6
    )
    assert predicted["categories"] == [{"id": 3, "name": "blue"}, {"id": 17, "name": NAME}]


def test_mpc_is_the_mean_of_75_cells_and_rpc_its_share_of_the_same_clean_images(results):
    for model in results.summary.itertuples():
        cells = results.corruptions.query("trial_id == @model.trial_id")["accuracy"]
        clean = results.outcomes.query(
            "trial_id == @model.trial_id and split == 'test' and measure == 'clean'"
        )
        first_two = Matches.from_bytes(clean["matches"].item())[:2].mean()
        assert len(cells) == 75 and cells.nunique() > 10
        assert (model.mpc, model.rpc) == pytest.approx((cells.mean(), cells.mean() / first_two))
    assert results.summary["mce"].isna().all() and results.corruption_errors["ce"].isna().all()
    assert {"map50", "mpc", "rpc"} <= set(results.overview())


@pytest.mark.parametrize("damage", [None, "sums.npz", "results/outcomes.parquet"])
def test_a_second_report_sums_nothing_again_and_mends_what_is_damaged(out, tmp_path, monkeypatch, damage):
    shutil.copytree(out, copy := tmp_path / "run")
    if damage:
        content = (copy / damage).read_bytes()
        (copy / damage).write_bytes(content[:300] + b"damage" + content[306:])
    loads, load = [], Matches.from_bytes
    monkeypatch.setattr(Matches, "weighted", counted(Matches.weighted, draws := []))
    monkeypatch.setattr(Matches, "from_bytes", counted(load, loads))
    written = (copy / "results/outcomes.parquet").stat().st_mtime_ns
    publish_again(Folder(copy))
    assert bool(draws) == (damage == "sums.npz") and (bool(draws) or len(loads) < 10)
    assert ((copy / "results/outcomes.parquet").stat().st_mtime_ns == written) == (damage is None)
    for name in ("outcomes", "configurations", "summary", "class_corruptions"):
        assert (copy / f"results/{name}.parquet").read_bytes() == (
            out / f"results/{name}.parquet"
        ).read_bytes()


def counted(function, calls):
    return lambda *arguments: calls.append(1) or function(*arguments)


def test_the_disk_check_counts_the_matches_of_the_trials_and_of_the_final_stage(space, tmp_path, monkeypatch):
    whole = {"overrides": ["final.corruptions.images=8"], "in_process": True}
    monkeypatch.setattr(Folder, "free_bytes", lambda self: 2 * 75 * 8 * DETECTION.outcome_bytes)
    monkeypatch.setattr("raysearch.pipeline.preflight.disk_needed", lambda *_: 0)
    with pytest.raises(InputError, match="Make room"):
        raysearch.run(space, tmp_path, **whole)
    assert not (tmp_path / "trials").exists()


def test_the_report_speaks_of_map_and_shows_boxes(out, results):
    text, page = (out / "report.md").read_text(), (out / "report.html").read_text()
    assert re.search("mPC .*mAP .*15 corruptions", text) and "mAP on each class" in text
    own_part = re.sub(r"<script>.*?</script>|base64,[^\"]*", "", page, flags=re.DOTALL)
    assert "on night: mAP on each class" in text and len(results.shifted_mistakes) == len(results.summary)
    for written in (text, own_part, *(file.read_text() for file in out.glob("results/*.tex"))):
        assert re.findall(r".{0,20}(?:(?<![-_.])[aA]ccurac|mCE|MAP|MPC).{0,20}", written) == []
    assert NAME not in page and NAME not in text
    for png in (
        *results.samples["png"],
        *results.box_samples["png"],
        *results.damage["png"],
        *results.shifted_mistakes["png"],
    ):
        assert (np.asarray(Image.open(io.BytesIO(png))) == (0xE6, 0x9F, 0)).all(2).sum() > 50


def test_an_export_is_rebuilt_as_the_manual_says_and_audited(out, results, space, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "state dict" in cli("export", out, "--to", "a.onnx").stderr
    assert "can be quantised. A detector" in cli("export", out, "--to", "a.onnx", "--int8").stderr
    assert set(results.summary["latency_runtime"]) == {"torch"}
    assert cli("export", out, "--family", "baseline", "--to", "detector.safetensors").returncode == 0
    names = {}
    exec(
        re.search(r"```python\n(import json.*?)```", (ROOT / "docs/detection.md").read_text(), re.DOTALL)[1],
        names,
    )
    image = torch.from_numpy(np.array(scenes(1)[0].image.resize((64, 48)))).permute(2, 0, 1) / 255
    (own,), (expected,) = names["detector"]([image]), results.model("baseline")(image[None])
    assert len(expected["boxes"]) and torch.allclose(
        own["boxes"][own["labels"] > 0], expected["boxes"], atol=1e-3
    )

    safetensors.torch.save_file(
        {key: own * 0 for key, own in safetensors.torch.load_file("detector.safetensors").items()},
        "none.safetensors",
    )
    models = [MODEL | {"weights": file} for file in ("detector.safetensors", "none.safetensors")]
    models.append(models[0] | {"retinanet": {"channels": 16, "smallest_anchor": 40}})
    overrides = ["task=detection", "final.corruptions={names: fog, severities: 1}", "selection.sigmas=0.3"]
    audit = raysearch.audit(models, space["data"], out="audit", overrides=overrides, in_process=True)
    columns = ["test_accuracy", "test_gaussian_accuracy", "map50"]
    assert list(audit.summary[columns].iloc[0]) == pytest.approx(list(results.summary[columns].iloc[0]))
    assert audit.summary["map50"][2] < audit.summary["map50"][0]
    text = (tmp_path / "audit/report.md").read_text()
    assert "none finds hardly any object" in text and "objects)" in text and "accuracy" not in text


def test_a_run_stands_for_its_pick_in_a_comparison(out, results, tmp_path):
    fog = ["final.corruptions={names: fog, severities: 1}"]
    compared = raysearch.compare(out, out, out=tmp_path, overrides=fog, in_process=True)
    picked = results.summary.set_index("trial_id").loc[results.model().origin.trial_id, "test_accuracy"]
    assert list(compared.summary["test_accuracy"]) == pytest.approx([picked] * 2)


def test_the_same_command_does_nothing_more_and_analyses_are_refused(out, cli, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    assert "3 trials, 3 already done" in cli("run", copy, "--in-process").stdout
    refused = cli("analyze", copy, "--only", "heat_map", "--in-process")
    assert refused.returncode == 2 and "heat_map: the analyses" in refused.stderr


def test_the_users_own_function_and_weights_with_two_seeds(space, tmp_path):
    (tmp_path / "own_detector.py").write_text(OWN_NETWORK)
    code = f"code={tmp_path}"
    first = raysearch.run(
        **brief(space, code, "model=own_detector:make"), out=tmp_path / "a", in_process=True
    )
    first.export("baseline", tmp_path / "prod.pth")
    again = [f"model={{function: 'own_detector:make', weights: {tmp_path}/prod.pth}}", "seeds=[0, 1]"]
    again += ["selection.min_clean_accuracy=original - 50%", "selection.metric=shifted"]
    second = raysearch.run(**brief(space, code, *again), out=tmp_path / "b", in_process=True)
    assert second.unfinished == [] and second.configurations["meets_minimum_probability"].notna().all()
    assert second.trials["original_accuracy"][0] == pytest.approx(first.trials["clean_accuracy"][0])
    with pytest.raises(raysearch.InputError, match="should take a list of images"):
        raysearch.run(
            **brief(space, code, "model=own_detector:classifier"), out=tmp_path / "c", in_process=True
        )


def test_a_whole_run_keeps_cudas_rules(space, tmp_path, monkeypatch):
    measured, run = set(), Evaluator.run

    def noting(evaluator, job):
        measured.add((job.evaluation.kind, evaluator.hardware.device.type))
        return run(evaluator, job)

    monkeypatch.setattr(Evaluator, "run", noting)
    steps = "[{patch_gaussian: {width: 9, sigma: 1}}, bass, afa, random_erasing, {cutout: {width: 9}}]"
    more = ["resources.gpu=1", "train.epochs=1", "final.corruptions={names: fog, severities: 1}"]
    with simulated_gpu():
        results = raysearch.run(
            **brief(space, *more, f"families.noise.augment={steps}"), out=tmp_path, in_process=True
        )
    assert results.unfinished == []
    assert measured >= {(kind, "cuda") for kind, own in KINDS.items() if own.suits(DETECTION)}


@pytest.mark.slow
def test_a_trial_on_two_devices(space, tmp_path):
    results = raysearch.run(**brief(space, "train.devices=2"), out=tmp_path, in_process=True)
    losses = results.epochs.pivot_table("loss", "trial_id", "epoch")
    assert list(results.trials["status"]) == ["completed"] * 2 and (losses[2] < losses[1]).all()


def test_ray_gives_what_one_process_gives(connected, space, tmp_path):
    guided = brief(space, "search.early_stopping={grace_epochs: 1}")
    on_ray, here = (raysearch.run(**guided, out=tmp_path / str(own), in_process=own) for own in (False, True))
    assert on_ray.unfinished == [] and len(on_ray.outcomes) > 8
    assert on_ray.outcomes.equals(here.outcomes) and on_ray.epochs["loss"].equals(here.epochs["loss"])
