"""A search and an audit of format 3, whose splits have near copies: `N_first.png` and `N_small.png`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import raysearch
from tests.support import FORMAT_1, stamps

QUICK = ["final={corruptions: null, attacks: []}", "selection.sigmas=0.2"]
ADVICE = "To start afresh without such copies, give a new folder as --out."
SEARCH_TESTED = {"1_first", "8_small", "7_small", "18_first", "3_first", "2_small", "19_first", "0_small"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-3-near-copies"), tmp_path / "moved"))


def images_in(results, split="test"):
    return {Path(path).stem for path in results.labels.query("split == @split")["path"]}


def advises(results):
    (run,) = results.runs.values()
    return any(ADVICE in warning for warning in run.manifest.data.warnings)


def has_no_half_pair(names):
    numbers = [int(name.split("_")[0]) for name in names]
    return all(numbers.count(number) == 2 for number in numbers if number < 12)


def go_on(*overrides, out="run"):
    return raysearch.run("space.yaml", out, overrides=overrides, in_process=True)


def audit(out):
    return raysearch.audit(
        "nets:make", "photos", weights="model.safetensors", out=out, overrides=QUICK, in_process=True
    )


@pytest.mark.slow
def test_the_search_goes_on_without_training_and_says_how_to_start_afresh(cli):
    saved = pd.read_parquet("run/results/summary.parquet")
    trained = stamps("run", "trials/*/*")
    assert raysearch.load("run").unfinished == []

    for _ in ("worked out", "recorded"):
        results = go_on()

        assert stamps("run", "trials/*/*") == trained
        assert images_in(results) == SEARCH_TESTED
        pd.testing.assert_frame_equal(results.summary[saved.columns], saved)
        assert ADVICE in Path("run/report.md").read_text().replace("\\", "")
    assert cli("evaluate", "run", "--in-process").returncode == 0

    afresh = go_on(out="afresh")
    assert has_no_half_pair(images_in(afresh))
    assert not advises(afresh)


@pytest.mark.slow
def test_another_image_size_moves_none_of_its_images():
    assert images_in(go_on("data.image_size=8")) == SEARCH_TESTED
    trained = stamps("run", "trials/*/*")
    go_on()
    assert stamps("run", "trials/*/*") == trained


@pytest.mark.slow
def test_a_copy_that_is_added_later_goes_with_its_picture():
    go_on()
    for number in range(12, 20):
        folder = f"photos/{'ab'[number % 2]}"
        Image.open(f"{folder}/{number}_first.png").resize((11, 11)).save(f"{folder}/{number}_new.png")
    assert images_in(go_on()) == SEARCH_TESTED | {"18_new", "19_new"}


def test_it_is_split_afresh_if_its_training_images_have_changed():
    for path in Path("photos").glob("*/1[2-9]_first.png"):
        path.unlink()
    results = go_on()
    assert has_no_half_pair(images_in(results))
    assert not advises(results)


@pytest.mark.slow
def test_the_audit_keeps_its_images_and_a_new_one_has_none_that_trained_or_chose():
    searched = raysearch.load("run")
    before = images_in(raysearch.load("audit"))
    assert before == SEARCH_TESTED | images_in(searched, "validation")

    for _ in ("worked out", "recorded"):
        again = audit("audit")
        assert images_in(again) == before
        assert advises(again)
    assert images_in(audit("afresh")) == {"18_first", "19_first"}

    searched.export("baseline", "model.safetensors", force=True)
    assert images_in(audit("exported again")) == {"18_first", "19_first"}
