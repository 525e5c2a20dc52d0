"""Programs written against released names that have since moved."""

import importlib

import pytest

from raysearch.pipeline.prepare import gather
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from raysearch.store.records import checksum
from raysearch.training.hardware import Hardware
from tests.support import FORMAT_1, TINY


def moved(module, *names):
    with pytest.warns(DeprecationWarning, match="is deprecated; use raysearch") as caught:
        found = [getattr(importlib.import_module(module), name) for name in names]
    assert len(caught) == len(names)
    return found


def test_a_ledger_still_reads_a_run():
    Ledger, Progress, Watcher = moved("raysearch.tables", "Ledger", "Progress", "Watcher")
    from raysearch.tables import build_tables

    ledger = Ledger.open(Folder(FORMAT_1 / "run"))
    assert build_tables(ledger=ledger)["trials"].num_rows == 5
    Watcher().search(progress := Progress.of(ledger=ledger, running={}))
    assert progress.ended == {"completed": 5}


def test_a_bench_still_trains_scores_and_records(tmp_path):
    Bench, Materials = moved("raysearch.evaluation", "Bench", "Materials")
    (Ledger,) = moved("raysearch.tables", "Ledger")
    context, manifest = gather(spec := load_spec(TINY), Folder(tmp_path))
    ledger = Ledger(spec, manifest, context.folder)
    trial = ledger.first_round()[0].trial
    bench = Bench(Materials(**vars(context)), Hardware.here())
    bench.complete(trial, ledger.wanted.for_selection)
    ledger.refresh(trial)
    assert ledger.selection_scores(trial)["clean_accuracy"] > 0.5

    weights = tmp_path / "trials" / trial.trial_id / "weights.safetensors"
    intact = weights.read_bytes()
    weights.write_bytes(bytes(len(intact)))
    bench.complete(trial, ledger.wanted.for_selection)
    assert checksum(weights.read_bytes()) == checksum(intact)


def test_the_bootstrap_is_still_in_selection():
    from raysearch.statistics import bootstrap, outcomes

    assert moved("raysearch.selection.bootstrap", "draw") == [bootstrap.draw]
    assert moved("raysearch.selection.outcomes", "Hits") == [outcomes.Hits]
