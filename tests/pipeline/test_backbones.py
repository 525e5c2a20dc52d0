"""A whole search over frozen backbones: augmentation on the winner, a latency budget and spread cells."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

import raysearch
from raysearch import InputError
from raysearch.corruptions import corrupt
from raysearch.data import prepare
from raysearch.models.classifier import InputResize
from raysearch.spec import load_spec
from raysearch.spec.recipe import Train
from raysearch.store.folder import Folder
from raysearch.tasks.classification import probe
from raysearch.tasks.classification.head import Head
from tests.support import TINY, assert_same_tables

pytestmark = pytest.mark.slow

NETS = """
import time
from torch import nn

SEEN = []

class Counted(nn.Flatten):
    def forward(self, images):
        SEEN.append(len(images))
        return super().forward(images)

class Sleepy(nn.Flatten):
    def forward(self, images):
        time.sleep(0.3 if len(images) == 1 else 0)
        return super().forward(images)

def counted(classes):
    return nn.Sequential(Counted(), nn.Linear(64, classes))

def sleepy(classes):
    return nn.Sequential(Sleepy(), nn.Linear(64, classes))

def blind(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, classes))

def bent(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes), nn.ReLU())
"""
FAMILIES = {
    "backbones": {"model": [{"name": "small", "input_size": [8, 12]}, "probed:sleepy"]},
    "camera": {"based_on": "backbones", "augment": [{"corrupt": {"names": ["contrast", "fog+low_light"]}}]},
    "mixed": {"based_on": "backbones", "augment": ["mixup"], "train": {"views": 2}},
}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    (code := tmp_path_factory.mktemp("code")).joinpath("probed.py").write_text(NETS)
    corruptions = {"names": ["contrast", "pixelate", "snow+low_light"], "images": 14, "spread": True}
    selection = {"metric": "corruptions", "corruptions": corruptions, "accuracy": "balanced"}
    return TINY | {
        "code": str(code),
        "model": "probed:blind",
        "train": {"freeze": "backbone"},
        "families": FAMILIES,
        "selection": TINY["selection"] | selection | {"max_latency": "250ms"},
        "final": {"corruptions": corruptions, "attacks": [{"name": "pgd", "images": 4, "steps": 2}]},
    }


@pytest.fixture(scope="module")
def searched(spec, tmp_path_factory):
    return raysearch.run(spec, out := tmp_path_factory.mktemp("backbones"), in_process=True), out


def test_the_winner_is_augmented_and_the_slow_model_is_not_trained(searched):
    results, _ = searched
    picks = results.selection.set_index("family")
    assert not results.unfinished and picks.loc["backbones", "clean_accuracy"] > 0.8
    assert picks.loc[["camera", "mixed", "backbones"], "input_size"].nunique() == 1
    assert "probed:sleepy" not in set(results.trials["model"])
    (slow,) = results.configurations.query("outcome == 'too_slow'").itertuples()
    assert (slow.model, slow.parameters) == ("probed:sleepy", 650) and slow.latency_ms >= 300
    assert slow.latency_runtime == "torch" and set(results.trials["latency_runtime"]) == {"onnxruntime"}
    for table in (results.trials, results.configurations, results.selection, results.summary):
        assert table[["model", "input_size", "parameters", "latency_ms"]].notna().all(axis=None)


def test_each_model_is_timed_once(searched, spec, tmp_path):
    shutil.copytree(searched[1], tmp_path / "run")
    before = json.loads((tmp_path / "run" / "manifest.json").read_text())["profiles"]
    raysearch.run(spec, tmp_path / "run", in_process=True)
    assert json.loads((tmp_path / "run" / "manifest.json").read_text())["profiles"] == before
    assert len(before) == 4 and all(own["processor"] and own["threads"] == 1 for own in before.values())


def test_ray_gives_the_same_tables(searched, spec, tmp_path, connected):
    assert_same_tables(raysearch.run(spec, tmp_path), searched[0])


def test_a_spread_cell_is_scored_on_the_images_that_its_row_names(searched, spec):
    results, _ = searched
    images, labels = prepare(load_spec(spec).data).test.on("cpu")
    trial = results.summary.query("family == 'backbones'")["trial_id"].iloc[0]
    rows = results.outcomes.query(f"trial_id == '{trial}' and measure == 'corruption'")
    assert rows["start"].nunique() > 10
    for row in rows[rows["cell"].str.startswith("pixelate")].itertuples():
        shown = (int(row.start) + np.arange(14)) % int(row.pool)
        damaged = corrupt(images[shown] / 255, "pixelate", int(row.cell[-1]))
        right = results.model("backbones")(damaged).argmax(1) == labels[shown]
        assert np.packbits(right.numpy()).tobytes() == row.bits


def test_the_rule_and_its_intervals_agree_on_a_balanced_spread_score(searched):
    table = searched[0].configurations.dropna(subset="seeds")
    scores = table.filter(regex="^selection_corruption_accuracy").to_numpy()
    assert scores.shape[1] == 3
    assert np.abs(scores[:, 1:].mean(1) - scores[:, 0]).max() < 0.02


def test_corruptions_that_a_model_trained_on_are_marked(searched):
    results, _ = searched
    for table in (results.corruptions, results.corruption_errors):
        marked = table[table["trained_on"].astype(bool)]
        assert set(marked["family"]) == {"camera"}
        assert set(marked["corruption"]) == {"contrast", "snow+low_light"}


def test_the_onnx_file_of_a_resizing_probe_gives_the_runs_accuracy(searched, spec, tmp_path):
    import onnxruntime

    results, _ = searched
    trial = results.trials.query("input_size == 12")["trial_id"].iloc[0]
    results.export(trial, tmp_path / "model.onnx")
    images, labels = prepare(load_spec(spec).data).validation.on("cpu")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"images": images.numpy() / np.float32(255)}
    )
    row = results.outcomes.query("trial_id == @trial and split == 'validation' and measure == 'clean'").iloc[
        0
    ]
    assert np.packbits(logits.argmax(1) == labels.numpy()).tobytes() == row["bits"]


def test_features_are_computed_once_for_trials_that_differ_in_the_head(spec, tmp_path, monkeypatch):
    def images_seen(name, smoothing):
        monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / f"cache-{name}"))
        families = {"heads": {"train": {"label_smoothing": smoothing}}}
        own = spec | {"model": "probed:counted", "families": families, "final": TINY["final"]}
        trials = raysearch.run(own, tmp_path / name, in_process=True).trials
        assert len(trials) == 1 + len(smoothing)
        import probed

        return sum(size for size in probed.SEEN if size in (250, 100, 60))

    assert images_seen("one", [0.1]) == images_seen("three", [0.1, 0.2, 0.3]) > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=probed:sleepy"], "It is the baseline's model"),
        (["families.backbones.model=probed:bent"], "logits come from one linear layer"),
        (
            ["families.backbones.model={function: 'probed:counted', input_size: 9}"],
            "cannot take 1×8×8 images",
        ),
    ],
)
def test_a_model_that_cannot_be_used_stops_the_run_before_training(spec, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        raysearch.run(spec, tmp_path, overrides=overrides, in_process=True)
    assert not list(tmp_path.glob("trials/*"))


def test_a_probe_is_the_logistic_regression_whose_penalty_suits_the_validation_images():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(400) % 3
    features = 5 + torch.randn(400, 40, generator=generator) + functional.one_hot(labels, 40)
    (train, held), head = zip(features.split(200), labels.split(200), strict=True), nn.Linear(40, 3)
    probe.fit_probe(Head([head]), (train[0].clone(), train[1]), held, Train())
    scale = (train[0] - train[0].mean(0)).square().sum(1).mean().item()
    fits = [
        LogisticRegression(C=1 / (200 * scale * own), tol=1e-8, max_iter=999).fit(*train)
        for own in probe.PENALTIES[:8]
    ]
    answers = [torch.from_numpy(fit.predict_log_proba(held[0])).float() for fit in fits]
    losses = [functional.nll_loss(own, held[1]).item() for own in answers]
    assert 0 < np.argmin(losses) < 7
    torch.testing.assert_close(head(held[0]).log_softmax(1), answers[np.argmin(losses)], atol=0.02, rtol=0)


@pytest.mark.parametrize("size", [(14, 21), (5, 7)])
def test_a_models_own_resize_is_torchs(size):
    images = torch.rand(2, 3, 12, 18)
    expected = functional.interpolate(images, size, mode="bicubic", antialias=True)
    torch.testing.assert_close(InputResize((12, 18), size)(images), expected)


def test_a_file_with_just_a_model_trains_that_model(tmp_path, cli):
    (file := tmp_path / "one.yaml").write_text(
        json.dumps({k: v for k, v in TINY.items() if k != "families"} | {"model": "small"})
    )
    assert cli("run", file, "--out", tmp_path / "run", "--in-process").returncode == 0
    assert list(raysearch.load(tmp_path / "run").trials["family"]) == ["baseline"]
    assert cli("export", tmp_path / "run", "--to", tmp_path / "model.pth").returncode == 0


def test_a_model_is_built_and_timed_on_one_thread(spec, tmp_path, monkeypatch):
    """An ONNX session keeps the threads that torch had when it was made."""
    from raysearch.pipeline import preflight
    from raysearch.pipeline.preflight import profiles

    context, manifest = preflight.gather(load_spec(spec | {"families": {}}), Folder(tmp_path))
    threads, build, before = [], profiles.make_model, torch.get_num_threads()

    def counting(*arguments, **options):
        threads.append(torch.get_num_threads())
        model = build(*arguments, **options)
        model.register_forward_pre_hook(lambda *_: threads.append(torch.get_num_threads()))
        return model

    monkeypatch.setattr(profiles, "make_model", counting)
    torch.set_num_threads(2)
    try:
        profiles.add_profiles(context, manifest)
        assert len(threads) > 1 and set(threads) == {1} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
