"""What every analysis promises."""

import copy
import json

import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch import nn

from raysearch.analysis import analyze, base, forward_passes
from raysearch.errors import InputError
from raysearch.evaluation.kinds.analysis import ANALYSIS_SETTINGS, ANALYSIS_TABLES
from raysearch.spec.final import ANALYSES, Analyses
from raysearch.store.schemas import EVALUATED

SETTINGS = Analyses(grid=3, max_frequency=2)
each_analysis = pytest.mark.parametrize("name", ANALYSES)


@each_analysis
def test_tables_follow_their_schema(name, net, images, labels):
    finding = analyze(name, net, images, labels, SETTINGS)
    assert finding.note is None and name in finding.tables
    for table, columns in json.loads(json.dumps(finding.tables, allow_nan=False)).items():
        declared = ANALYSIS_TABLES[table]
        schema = pa.schema({key: kind for key, kind in declared.columns.items() if key not in EVALUATED})
        assert list(columns) == schema.names
        rows = pa.table(columns, schema).to_pandas()
        assert not rows.duplicated([key for key in declared.key if key not in EVALUATED]).any()


@each_analysis
def test_repeats_and_changes_nothing(name, net, images, labels):
    weights, pixels, state = copy.deepcopy(net.state_dict()), images.clone(), torch.get_rng_state()
    assert analyze(name, net, images, labels, SETTINGS) == analyze(name, net, images, labels, SETTINGS)
    torch.testing.assert_close(net.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(images, pixels) and torch.equal(torch.get_rng_state(), state)
    assert all(weight.grad is None for weight in net.parameters())
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in net.modules())


@each_analysis
def test_batches_do_not_change_the_result(name, net, images, labels, table, monkeypatch):
    whole = table(name, net, images, labels, grid=3)
    monkeypatch.setattr(base, "MAX_BATCH", 5)
    pd.testing.assert_frame_equal(table(name, net, images, labels, grid=3), whole, rtol=1e-4)


@each_analysis
def test_depends_on_exactly_the_declared_settings(name, net, images, labels):
    others = {"images": 7, "norm": 1.0, "max_frequency": 3, "tau": 20.0, "grid": 5}
    assert {*others, "names"} == set(Analyses.model_fields)
    first = analyze(name, net, images, labels, SETTINGS)
    matter = {
        key
        for key, value in others.items()
        if analyze(name, net, images, labels, SETTINGS.model_copy(update={key: value})) != first
    }
    assert matter == set(ANALYSIS_SETTINGS[name])


@pytest.mark.parametrize("name", ["heat_map", "band_accuracy", "landscape"])
def test_the_estimate_counts_the_forward_passes(name, net, images, labels):
    seen = []
    net.register_forward_hook(lambda _, inputs, logits: seen.append(len(logits)))
    analyze(name, net, images, labels, SETTINGS)
    assert sum(seen) // len(images) == forward_passes(name, images.shape[1:], SETTINGS)


@each_analysis
def test_a_model_without_a_convolution_gets_a_note(name, images, labels):
    finding = analyze(name, nn.Sequential(nn.Flatten(), nn.Linear(240, 3)), images, labels, SETTINGS)
    assert ("no first convolution" in (finding.note or "")) == (name in ("heat_map", "filters"))
    assert bool(finding.tables) == (name != "filters")
    if name == "heat_map":
        assert set(finding.tables[name]["first_layer_change"]) == {None}


@each_analysis
@pytest.mark.parametrize("side", [1, 2])
def test_tiny_images_get_a_note(name, side, net, images, labels):
    finding = analyze(name, net, images[..., :side, :side], labels, SETTINGS)
    complete = name == "filters" or (name, side) == ("gradient_spectrum", 2)
    assert finding.note is None if complete else "too small" in finding.note
    assert bool(finding.tables) == (complete or name in ("heat_map", "landscape"))


def test_batches_shrink_as_images_grow():
    assert [base.batch_size(torch.empty(0, 3, side, side)) for side in (32, 224, 4000)] == [128, 10, 1]


def test_bad_calls_name_the_cause(net, images, labels):
    with pytest.raises(InputError, match=r"heatmap.*heat_map"):
        analyze("heatmap", net, images, labels, SETTINGS)
    with pytest.raises(InputError, match="needs a model"):
        analyze("heat_map", None, images, labels, SETTINGS)
    with pytest.raises(InputError, match="uint8"):
        analyze("spectrum", None, images.byte(), labels, SETTINGS)


@each_analysis
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_runs_on_a_gpu(name, net, images, labels):
    assert name in analyze(name, net.cuda(), images.cuda(), labels, SETTINGS).tables
