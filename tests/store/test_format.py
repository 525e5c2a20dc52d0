"""Every later version must open the runs in `tests/fixtures`, and read the same results from them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

import raysearch
from raysearch.results.run_state import RunState
from raysearch.results.tables import table_schemas
from raysearch.spec.revisions import CORRECTIONS
from raysearch.spec.trial import training_methods
from raysearch.store.folder import Folder
from raysearch.store.splits import unpack
from tests.support import FORMAT_1, stamps


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "moved")


def assert_saved_tables(results):
    files = list((FORMAT_1 / "run" / "results").glob("*.parquet"))
    assert len(files) == 22
    for file in files:
        saved = pd.read_parquet(file)
        pd.testing.assert_frame_equal(getattr(results, file.stem)[saved.columns], saved, obj=file.stem)
    assert len(results.trials) == 5
    assert results.unfinished == []


def test_the_records_give_the_tables_that_were_saved(copy):
    shutil.rmtree(copy / "run" / "results")
    assert_saved_tables(raysearch.load(copy / "run"))


@pytest.mark.slow
@pytest.mark.parametrize("corrected", [False, True])
def test_report_keeps_its_tables_whatever_has_been_corrected_since(copy, cli, monkeypatch, corrected):
    state = RunState.open(Folder(copy / "run"))
    methods = {name for each in state.spec.examples for name in training_methods(each)}
    evaluations = [state.plan.labels("test"), *state.plan.for_selection, *state.plan.for_final_stage]
    methods |= {name for evaluation in evaluations for name in evaluation.methods}
    assert {"training", "step bass", "attack pgd", "corruption fog", "evaluation labels"} <= methods
    for method in methods if corrected else ():
        monkeypatch.setitem(CORRECTIONS, method, ["It was wrong."])
    assert cli("report", copy / "run").returncode == 0
    assert_saved_tables(raysearch.load(copy / "run"))


def test_its_spec_still_names_the_same_trials(copy, cli):
    plan = json.loads(cli("plan", copy / "space.yaml", "--out", copy / "run", "--json").stdout)
    assert (plan["total"], plan["done"]) == (5, 5)


def test_its_weights_load(copy):
    assert raysearch.load(copy / "run").model("bass")(torch.rand(3, 1, 8, 8)).shape == (3, 10)


@pytest.mark.parametrize("writer", ["format 1", "today"])
def test_every_table_is_flat_and_unique_on_its_declared_key(copy, cli, writer):
    if writer == "today":
        shutil.rmtree(copy / "run" / "results")
        assert cli("report", copy / "run").returncode == 0
    files = list((copy / "run" / "results").glob("*.parquet"))
    assert len(files) == (len(table_schemas()) if writer == "today" else 22)
    for file in files:
        table = pq.read_table(file)
        assert not any(field.type.num_fields for field in table.schema)
        key = table.schema.metadata[b"key"].decode().split(",")
        assert tuple(key) == table_schemas()[file.stem].key
        assert not table.to_pandas().duplicated(key).any()


def test_a_newer_format_asks_for_an_upgrade(copy):
    (copy / "run" / "manifest.json").write_text('{"format": 999}')
    with pytest.raises(raysearch.InputError, match="Upgrade raysearch"):
        raysearch.load(copy / "run")


def test_an_edited_record_counts_as_damaged(copy, cli):
    record = next(copy.glob("run/trials/*/record.json"))
    record.write_text(record.read_text().replace('"seed": 0', '"seed": 1'))
    assert "record.json is damaged" in cli("status", copy / "run").stdout


def test_a_format_2_run_opens_whole_and_keeps_its_ids_and_its_start(tmp_path, cli):
    copy = shutil.copytree(FORMAT_1.with_name("format-2"), tmp_path / "moved")
    files = list(copy.glob("results/*.parquet"))
    saved = {file.stem: pd.read_parquet(file) for file in files}
    shutil.rmtree(copy / "results")
    results = raysearch.load(copy)
    assert (len(saved), len(results.trials), results.unfinished) == (6, 2, [])
    for name, table in saved.items():
        pd.testing.assert_frame_equal(getattr(results, name)[table.columns], table, obj=name)
    start = stamps(copy, "starts/*/*")
    wider = raysearch.run(
        copy, overrides=["families.prime.augment.0.prime.strength=[0.25, 0.5]"], in_process=True
    )
    assert set(saved["trials"]["trial_id"]) < set(wider.trials["trial_id"])
    assert stamps(copy, "starts/*/*") == start
    assert list(wider.epochs.query("epoch == 1")["seconds"]) == [0] * 3


@pytest.mark.slow
def test_a_format_2_run_on_the_users_own_data_keeps_its_splits_classes_ids_and_pick(tmp_path, monkeypatch):
    """Its table has patients, two spellings of a class, 12-bit scans, and paths that name splits."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-2-own-data"), tmp_path / "moved"))
    saved = {file.stem: pd.read_parquet(file) for file in Path("run/results").glob("*.parquet")}
    trained = stamps("run", "trials/*/*")

    for source in ("space.yaml", "run"):
        results = raysearch.run(source, "run", in_process=True)
        for name in ("trials", "selection", "summary"):
            pd.testing.assert_frame_equal(getattr(results, name)[saved[name].columns], saved[name], obj=name)
        assert (stamps("run", "trials/*/*"), results.unfinished) == (trained, [])
    assert len(results.classes["class_name"].unique()) == 3
    assert len(raysearch.run("space.yaml", "new", in_process=True).classes["class_name"].unique()) == 2


def test_an_export_from_a_format_2_run_lists_its_training_images(tmp_path):
    raysearch.load(FORMAT_1.with_name("format-2")).export(to=tmp_path / "model.pth")
    images = json.loads((tmp_path / "model.pth.private.json").read_text())["images"]
    assert len(unpack(images["trained"])) == 128
