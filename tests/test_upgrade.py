"""What earlier versions saved opens and goes on, and nothing else can ask for their conventions."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import raysearch
from raysearch import InputError
from raysearch.pipeline.arguments import spec_and_folder
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from raysearch.store.run import check_edition, open_run
from raysearch.upgrade import Edition, current_edition
from tests.project import audit, put_levels, search
from tests.support import FORMAT_1, stamps

EDITIONS = {"format-1": Edition(1, 1), "format-2-own-data": Edition(1, 1), "format-3": Edition(2, 2)}
FORMER = ["defaults=1", "defaults=2", "data.rules=1"]
REFUSED = r"--set (defaults=3|data\.rules=2)"


@pytest.fixture(params=EDITIONS)
def saved(request, tmp_path, monkeypatch):
    """The edition of `run`. The working directory is a copy of its project."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name(request.param), tmp_path / "moved"))
    return EDITIONS[request.param]


def test_opening_a_run_resolves_its_settings_and_writes_nothing(saved):
    before = stamps("run")

    results = raysearch.load("run")
    spec, manifest = open_run(Folder("run"))

    assert results.unfinished == []
    assert len(results.summary) == len(pd.read_parquet("run/results/summary.parquet"))
    assert spec.edition == saved
    assert manifest.conventions == spec.conventions
    assert stamps("run") == before


@pytest.mark.slow
def test_a_run_goes_on_with_its_ids_splits_and_picks_and_trains_nothing(saved):
    trials = pd.read_parquet("run/results/trials.parquet")["trial_id"]
    picks = pd.read_parquet("run/results/selection.parquet")[["family", "config_id", "overall"]]
    splits = open_run(Folder("run"))[1].data.fingerprints
    trained = stamps("run", "trials/*/*")
    stated = [f"defaults={saved.defaults}", f"data.rules={saved.data_rules}"]

    for source, overrides in (("space.yaml", stated), ("space.yaml", []), ("run", [])):
        results = raysearch.run(source, "run", overrides=overrides, in_process=True)

        spec, manifest = open_run(Folder("run"))
        assert (spec.edition, manifest.data.fingerprints) == (saved, splits)
        assert (stamps("run", "trials/*/*"), results.unfinished) == (trained, [])
        pd.testing.assert_series_equal(results.trials["trial_id"], trials)
        pd.testing.assert_frame_equal(results.selection[picks.columns], picks)


@pytest.mark.slow
def test_a_run_is_compared_and_quantised_on_its_own_test_images(saved):
    results = raysearch.run("space.yaml", "run", in_process=True)  # The run learns where its images now are.
    results.export(to="model.onnx")
    test_images = open_run(Folder("run"))[1].data.fingerprints["test"]
    quick = ["final.attacks=[]", "final.corruptions=null"]

    raysearch.compare("run", "model.onnx", out="compared", overrides=quick, in_process=True)
    int8 = results.export(to="int8.onnx", int8=True, max_loss="99%")
    raysearch.compare("model.onnx", "int8.onnx", out="again", overrides=quick, in_process=True)

    assert int8.size_mb < int8.float_size_mb
    for folder in ("compared", "again"):
        spec, manifest = open_run(Folder(folder))
        assert (spec.data.rules, manifest.data.fingerprints["test"]) == (saved.data_rules, test_images)


def test_its_spec_starts_a_new_run_only_under_todays_conventions(saved, cli):
    command = ("plan", "run", "--out", "new", "--set", f"data.source={load_spec('space.yaml').data.source}")

    refused = cli(*command)
    assert refused.returncode == 2
    assert "--set defaults=3" in refused.stderr

    planned = cli(*command, "--set", "defaults=3", "--set", "data.rules=2")
    assert planned.returncode == 0


def test_a_file_may_still_name_its_edition_when_the_manifest_is_lost(saved):
    Path("run/manifest.json").unlink()
    spec = load_spec("space.yaml", defaults=saved.defaults)

    check_edition(spec, Folder("run"))
    with pytest.raises(InputError, match=REFUSED):
        check_edition(spec, Folder("new"))


def test_the_first_edition_has_no_default_that_depends_on_another_setting():
    model = {"timm": "resnet18", "weights": "model.pth"}
    values = {"data": {"source": "digits"}, "model": model, "train": {"optimizer": "adamw"}}

    spec = load_spec(values, defaults=1)

    assert spec.examples[0].train.lr == 0.1
    assert str(spec.selection.min_clean_accuracy) == "baseline - 0.5%"
    assert spec.final.corruptions.normalize_by is None


@pytest.mark.parametrize("setting", FORMER)
@pytest.mark.parametrize(
    "command",
    [
        "run space.yaml",
        "run photos",
        "plan space.yaml",
        "plan photos",
        "audit plain_nets:make --data photos",
        "compare plain_nets:make small --data photos",
    ],
)
def test_no_command_starts_a_run_under_former_conventions(in_project, random, cli, command, setting):
    put_levels(random, count=6)
    Path("space.yaml").write_text("{data: {source: photos}, model: small}")

    result = cli(*command.split(), "--set", setting)

    assert result.returncode == 2
    assert f"`{setting.replace('=', ': ')}`" in result.stderr
    assert not Path("runs").exists()


def test_a_launch_goes_on_with_a_saved_run_and_starts_none(saved, cli, monkeypatch):
    """A path that only the head has is left for the job to check."""
    submitted = []
    monkeypatch.setattr(
        "raysearch.cluster.submit.submit_job", lambda spec, *_, **__: submitted.append(spec.edition) or 0
    )
    command = ("submit", "space.yaml", "--address", "unused", "--set", f"defaults={saved.defaults}")

    assert cli(*command, "--out", "run").returncode == 0
    assert cli(*command, "--out", "/on/the/head").returncode == 0
    refused = cli(*command)

    assert submitted == [saved, saved]
    assert refused.returncode == 2
    assert "--set defaults=3" in refused.stderr


@pytest.mark.parametrize("setting", FORMER)
def test_nor_does_python(in_project, random, setting):
    put_levels(random, count=6)
    with pytest.raises(InputError, match=REFUSED):
        search("photos", setting)
    with pytest.raises(InputError, match=REFUSED):
        audit("plain_nets:make", "photos", setting)


def test_a_run_cannot_go_back_to_earlier_conventions_than_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-3"), tmp_path / "moved"))
    for setting, advice in (("defaults=1", "--set defaults=2"), ("data.rules=1", "--set data.rules=2")):
        with pytest.raises(InputError, match=advice):
            raysearch.run("run", overrides=[setting], in_process=True)


def test_a_search_does_not_take_the_conventions_of_an_audit_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-3-near-copies"), tmp_path / "moved"))

    assert spec_and_folder("space.yaml", "run", [])[0].edition == Edition(2, 2)
    assert spec_and_folder("space.yaml", "audit", [])[0].edition == current_edition()
