"""The main job from end to end: plan a search of a folder, probe two backbones, fine-tune one, export it."""

import runpy

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import raysearch
from tests.project import put_levels

SIDE = 16
CLASSES = "abc"
OTHER_FAMILIES = ("patch_gaussian", "bass", "fine_tuned", "runner_up")
NETS = """
import torch
from torch import nn

def backbone(width, classes):
    with torch.random.fork_rng():
        torch.manual_seed(0)  # The same weights each time, as a download would give.
        body = [nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(width, classes))

def narrow(classes):
    return backbone(6, classes)

def wide(classes):
    return backbone(12, classes)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folder_search")
    (folder / "tiny_backbones.py").write_text(NETS)
    random = np.random.default_rng(0)
    for split, count in {"train": 60, "val": 30, "test": 30}.items():
        put_levels(random, folder / "photos" / split, CLASSES, count, (SIDE, SIDE))
    return folder


@pytest.fixture(scope="module")
def results(folder):
    overrides = [
        f"code={folder}",
        "model=tiny_backbones:narrow",
        "families.backbones.model=[tiny_backbones:narrow, tiny_backbones:wide]",
        *(f"families.{family}=null" for family in OTHER_FAMILIES),
        f"data.image_size={SIDE}",
        "families.corrupted.train.feature_loss=5",
        "train.epochs=1",
        "search.confirm=false",
        "selection.corruptions.names=saturate",
        "final.corruptions.names=contrast",
        "final.attacks=[]",
    ]
    # So many minutes that no machine is too slow for the plan.
    return raysearch.run(folder / "photos", folder / "run", minutes=600, overrides=overrides, in_process=True)


def test_each_backbone_is_probed_and_the_pick_is_fine_tuned(results):
    trials = results.trials
    assert list(trials["family"]) == ["baseline", "backbones", "backbones", "corrupted"]
    assert set(trials["status"]) == {"completed"} and results.unfinished == []
    assert (trials["clean_accuracy"] > 0.8).all()

    picks = results.selection.set_index("family")
    assert picks.loc["corrupted", "model"] == picks.loc["backbones", "model"]
    best_probe = trials.query("family == 'backbones'")["clean_accuracy"].max()
    assert picks.loc["corrupted", "min_clean_accuracy"] == pytest.approx(best_probe - 0.02)


def test_a_probe_keeps_its_backbone_and_fine_tuning_changes_it(folder, results):
    function = results.selection.set_index("family").loc["backbones", "model"].partition(":")[2]
    pretrained = runpy.run_path(str(folder / "tiny_backbones.py"))[function](len(CLASSES))
    probe = results.model("backbones").network
    fine_tuned = results.model("corrupted").network

    assert torch.equal(probe[0].weight, pretrained[0].weight)
    assert not torch.equal(fine_tuned[0].weight, pretrained[0].weight)
    assert torch.equal(fine_tuned[1].running_mean, pretrained[1].running_mean)


def test_the_plan_and_the_verdict_are_saved(folder, results):
    assert "backbones" in (folder / "run" / "plan.yaml").read_text()
    assert results.verdict["trial_id"] in set(results.trials["trial_id"])
    assert results.verdict["headline"] in (folder / "run" / "report.md").read_text()


def test_the_onnx_file_gives_the_fine_tuned_models_answers(folder, results):
    files = sorted((folder / "photos" / "test").glob("*/*.png"))
    labels = [CLASSES.index(file.parent.name) for file in files]
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    images = pixels.transpose(0, 3, 1, 2) / np.float32(255)

    results.export("corrupted", folder / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"images": images})

    with torch.no_grad():
        expected = results.model("corrupted")(torch.from_numpy(images))
    torch.testing.assert_close(torch.from_numpy(logits), expected, atol=1e-3, rtol=1e-3)
    test_accuracy = results.summary.set_index("family").loc["corrupted", "test_accuracy"]
    assert np.mean(logits.argmax(1) == labels) == pytest.approx(test_accuracy)
