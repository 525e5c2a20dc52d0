"""The verdict, the gate and the export are about one trial, whatever the test results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import raysearch
from raysearch.api.results import Run
from raysearch.report import VERDICT_FILE, verdict_of
from raysearch.results.requirements import Requirement, judge
from raysearch.results.saved import write_files
from raysearch.results.tables import table_schemas
from raysearch.store.run import write_manifest
from tests.support import FORMAT_1


def made_up(tables, random):
    """With other test results: a skill for each family and measure, and luck for each seed."""
    outcomes, summary = tables["outcomes"].copy(), tables["summary"].copy()
    skills = {}
    for trial in summary.itertuples():
        rows = outcomes[(outcomes["trial_id"] == trial.trial_id) & (outcomes["split"] == "test")]
        for row in rows.itertuples():
            skill = skills.setdefault((trial.family, row.measure), random.choice([0.3, 0.8, 0.95]))
            right = random.random(row.total) < skill
            outcomes.loc[row.Index, "bits"] = np.packbits(right).tobytes()
            if row.measure == "clean":
                summary.loc[trial.Index, "test_accuracy"] = right.mean()
    summary["ece"] = random.random(len(summary))
    return tables | {"outcomes": outcomes, "summary": summary}


def clean_accuracy(tables, trial_id):
    """As a mean over classes, by which this run selects."""
    row = tables["outcomes"].query("trial_id == @trial_id and split == 'test' and measure == 'clean'").iloc[0]
    right = np.unpackbits(np.frombuffer(row["bits"], np.uint8))[: row["total"]]
    labels = tables["labels"].query("split == 'test'")["label"].to_numpy()
    return np.mean([right[labels == label].mean() for label in set(labels)])


@pytest.mark.slow
def test_the_verdict_the_gate_and_the_export_always_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-3"), tmp_path / "project"))
    run = Run("run")
    saved = {name: run.frame(name) for name in table_schemas()}
    rules = [Requirement.read(text, run.spec) for text in ("test_accuracy >= 0%", "ece >= 0%")]
    decisions = set()

    for seed in range(30):
        tables = made_up(saved, np.random.default_rng(seed))
        verdict = verdict_of(run.spec, run.manifest, tables)
        run.manifest.checksums |= write_files(run.folder, {VERDICT_FILE: json.dumps(verdict).encode()})
        write_manifest(run.folder, run.manifest)
        accuracy, ece = judge(rules, run.spec, verdict, tables["summary"])
        results = raysearch.load("run")
        decisions.add(verdict["decision"])

        if verdict["decision"] == "none":
            assert not accuracy["met"] and not ece["met"]
            with pytest.raises(raysearch.InputError, match="--family"):
                results.export(to="model.pth", force=True)
            continue
        results.export(to="model.pth", force=True)
        exported = json.loads(Path("model.pth.json").read_text())["trial_id"]
        row = tables["summary"].query("trial_id == @exported and family == @verdict['family']").iloc[0]
        assert exported == verdict["trial_id"] == accuracy["trial_id"] and row["seed"] == 0
        assert accuracy["value"] == verdict["measures"]["test_accuracy"]["value"]
        assert accuracy["value"] == pytest.approx(clean_accuracy(tables, exported))
        assert ece["value"] == row["ece"]
        assert (verdict["decision"] == "keep_baseline") == (row["family"] == "baseline")

    assert decisions >= {"use", "keep_baseline", "none"}
