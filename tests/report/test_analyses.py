import json
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raysearch.evaluation.kinds.analysis import ANALYSIS_TABLES
from raysearch.report.analyses import CHARTS, analysis_charts
from raysearch.report.chart import family_styles
from raysearch.spec.final import ANALYSES

FAMILIES = ["<b>%{x}", "baseline"]


def table(name, rows):
    return pa.Table.from_pylist(rows, pa.schema(ANALYSIS_TABLES[name].columns)).to_pandas()


def of_models(name, row, *axes):
    """The same rows for each family, in the reverse of their natural order."""
    cells = list(product(*axes))[::-1]
    return table(name, [{"family": f, "trial_id": f"id{len(f)}"} | row(*c) for f in FAMILIES for c in cells])


def heat(y, x):
    return {"frequency_y": y, "frequency_x": x, "error": 0.5 * ((y, x) == (1, -1))}


def weight(index, channel, row, column):
    lit = {(7, 0, 0, 1): 2.0, (3, 2, 0, 0): -1.0}.get((index, channel, row, column), 0.0)
    return {"filter": index, "channel": channel, "row": row, "column": column, "weight": lit}


def loss(band, y, x):
    value = None if (y, x) == (1, 1) else 100.0 * abs(x)
    return {"band": band, "radius": None if band == "whole" else 2, "y": y, "x": x, "loss": value}


@pytest.fixture
def tables():
    steps, versions = (-1, 0, 1), ("original", "balanced")
    ring = {"power": 1.0, "share": 0.5, "entropy": 0.3}
    fit = {"tau": 20.0, "scale": 1.0, "alpha": 2.0, "pareto_radius": 2}
    return {
        "trials": pd.DataFrame({"family": ["baseline", "other", FAMILIES[0]]}),
        "summary": pd.DataFrame({"family": FAMILIES}),
        "heat_map": of_models("heat_map", heat, steps, steps).assign(first_layer_relative_change=0.2),
        "band_accuracy": of_models(
            "band_accuracy",
            lambda b, r: {"band": b, "radius": r, "accuracy": r / 2},
            ("low", "high"),
            range(3),
        ),
        "filters": of_models("filters", weight, (3, 7), range(3), range(1), range(2)),
        "spectrum": table(
            "spectrum", [{"images": v, "ring": k, "radius": k} | ring for v in versions for k in (1, 2)]
        ),
        "spectrum_fit": table("spectrum_fit", [{"images": version} | fit for version in versions]),
        "gradient_spectrum": of_models(
            "gradient_spectrum", lambda k, r: {"rank": k, "radius": r, "density": 0.3}, (0, 0.2, 1), range(3)
        ),
        "landscape": of_models("landscape", loss, ("whole", "low", "high"), steps, steps),
    }


def test_empty_tables_give_no_chart():
    assert analysis_charts({name: table(name, []) for name in ANALYSIS_TABLES}) == analysis_charts({}) == []


def test_each_analysis_has_a_chart_in_which_names_stay_text(tables):
    charts = analysis_charts(tables)
    assert tuple(CHARTS) == ANALYSES and len(charts) == len(ANALYSES)
    for name, chart in zip(ANALYSES, charts, strict=True):
        drawn = json.dumps(json.loads(chart.figure.to_json()))
        assert "<b>" not in drawn and ("&lt;b&gt;%&#123;x}" in drawn) == (name != "spectrum")


def test_heat_maps_share_their_scales_and_keep_their_cells(tables):
    maps = CHARTS["heat_map"](tables).figure.data
    assert [trace.coloraxis for trace in maps] == ["coloraxis", "coloraxis2"] * 2
    assert maps[0].name == "baseline" and maps[0].z[maps[0].y.index(1)][maps[0].x.index(-1)] == 0.5


def test_a_model_without_a_first_layer_has_only_its_error_mapped(tables):
    tables["heat_map"]["first_layer_relative_change"] = None
    assert [trace.coloraxis for trace in CHARTS["heat_map"](tables).figure.data] == ["coloraxis"] * 2


def test_two_models_of_one_family_are_told_apart(tables):
    tables["heat_map"]["family"] = "bass"
    assert {trace.name for trace in CHARTS["heat_map"](tables).figure.data} == {"bass id7", "bass id8"}


def test_curves_are_sorted_and_keep_their_familys_colour(tables):
    curve = CHARTS["band_accuracy"](tables).figure.data[-1]
    assert list(curve.y) == [0, 0.5, 1] and curve.line.color == family_styles(tables)[FAMILIES[0]].colour


def test_filters_are_drawn_in_colour_with_the_strongest_first(tables):
    mosaic = np.asarray(CHARTS["filters"](tables).figure.data[0].z)
    assert mosaic[0, 1].tolist() == [255, 128, 128] and mosaic[2, 0].tolist() == [128, 128, 64]


def test_landscapes_share_one_logarithmic_scale_and_skip_overflows(tables):
    maps = CHARTS["landscape"](tables).figure.data
    assert len(maps) == 6 and {trace.coloraxis for trace in maps} == {"coloraxis"}
    np.testing.assert_allclose(maps[0].z, [[2, -3, 2], [2, -3, 2], [2, -3, np.nan]])
