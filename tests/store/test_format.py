"""Every later version must open the run in `tests/fixtures/format-1`, and read the same results from it."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

import raysearch
from raysearch.tables.rows import ALL_TABLES
from tests.support import FORMAT_1


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "moved")


def test_the_records_give_the_tables_that_were_saved(copy):
    shutil.rmtree(copy / "run" / "results")
    results = raysearch.load(copy / "run")
    for file in (FORMAT_1 / "run" / "results").glob("*.parquet"):
        saved = pd.read_parquet(file)
        pd.testing.assert_frame_equal(getattr(results, file.stem)[saved.columns], saved, obj=file.stem)
    assert len(results.trials) == 5
    assert results.unfinished == []


def test_its_spec_still_names_the_same_trials(copy, cli):
    plan = json.loads(cli("plan", copy / "space.yaml", "--out", copy / "run", "--json").stdout)
    assert (plan["total"], plan["done"]) == (5, 5)


def test_its_weights_load(copy):
    assert raysearch.load(copy / "run").model("bass")(torch.rand(3, 1, 8, 8)).shape == (3, 10)


def test_every_table_is_flat_and_unique_on_its_declared_key():
    for file in (FORMAT_1 / "run" / "results").glob("*.parquet"):
        table = pq.read_table(file)
        assert not any(field.type.num_fields for field in table.schema)
        key = table.schema.metadata[b"key"].decode().split(",")
        assert tuple(key) == ALL_TABLES[file.stem].key
        assert not table.to_pandas().duplicated(key).any()


def test_a_newer_format_asks_for_an_upgrade(copy):
    (copy / "run" / "manifest.json").write_text('{"format": 999}')
    with pytest.raises(raysearch.InputError, match="Upgrade raysearch"):
        raysearch.load(copy / "run")


def test_an_edited_record_counts_as_damaged(copy, cli):
    record = next(copy.glob("run/trials/*/record.json"))
    record.write_text(record.read_text().replace('"seed": 0', '"seed": 1'))
    assert "record.json is damaged" in cli("status", copy / "run").stdout
