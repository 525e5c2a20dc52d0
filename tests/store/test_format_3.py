"""A run of format 3 on a folder of images, with probes, a `based_on` family, repeats and two exports."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import raysearch
from tests.support import FORMAT_1, stamps

PICKS = ["family", "config_id", "clean_accuracy", "selection_corruption_accuracy", "meets_minimum", "overall"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The tables as they were written. The working directory is a copy of the project."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-3"), tmp_path / "moved"))
    return {file.stem: pd.read_parquet(file) for file in Path("run/results").glob("*.parquet")}


def exported_trial():
    return json.loads(Path("exports/model.safetensors.json").read_text())["trial_id"]


@pytest.mark.parametrize("tables", ["kept", "removed"])
def test_it_opens_whole_with_the_same_picks(saved, tables):
    if tables == "removed":
        shutil.rmtree("run/results")

    results = raysearch.load("run")

    assert results.unfinished == []
    pd.testing.assert_frame_equal(results.selection[PICKS], saved["selection"][PICKS])
    for name in ("trials", "summary", "corruptions", "outcomes", "labels", "classes"):
        pd.testing.assert_frame_equal(getattr(results, name)[saved[name].columns], saved[name], obj=name)
    assert (results.verdict["decision"], results.verdict["trial_id"]) == ("use", exported_trial())
    assert results.model()(torch.rand(2, 3, 8, 8)).shape == (2, 2)


def test_it_goes_on_without_training_anything_again(saved):
    trained = stamps("run", "trials/*/*")

    for source in ("space.yaml", "run"):
        results = raysearch.run(source, "run", in_process=True)

        assert (stamps("run", "trials/*/*"), results.unfinished) == (trained, [])
        pd.testing.assert_frame_equal(results.selection[PICKS], saved["selection"][PICKS])


@pytest.mark.parametrize(
    ("model", "weights"), [("exports/model.onnx", None), ("nets:fine", "exports/model.safetensors")]
)
def test_its_exports_get_the_clean_accuracy_that_the_run_gave(saved, model, weights):
    """The copy has the run's test images alone, so that any way of splitting a folder tests on those."""
    for path in saved["labels"].query("split == 'test'")["path"].map(Path):
        Path("new", path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("photos", path.parent.name, path.name), Path("new", path.parent.name))
    settings = ["final={corruptions: null, attacks: []}", "selection.accuracy=balanced"]

    audit = raysearch.audit(model, "new", weights=weights, out="audit", overrides=settings, in_process=True)

    expected = saved["summary"].set_index("trial_id").loc[exported_trial(), "test_accuracy"]
    assert audit.summary["test_accuracy"].item() == expected
