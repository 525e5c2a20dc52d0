import json

import numpy as np
import pytest

from raysearch.report.charts import GREY, PALETTE
from raysearch.report.formats.webpage import legend
from raysearch.report.inputs import SearchData
from raysearch.report.sections.analyses import CAPTIONS, analysis_charts
from raysearch.spec.final import ANALYSES
from tests.report.made_up import analysis_tables

NAME = "<b>%{x}"


@pytest.fixture(scope="module")
def run(simulated):
    families = {NAME: {"augment": [{"cutout": {"width": 8}}]}}
    final = {"corruptions": None, "attacks": [], "analyses": {"images": 5000}}
    return simulated("seeds=[4]", keys={"families": families, "final": final})


@pytest.fixture
def tables(run):
    return analysis_tables(run[2]["summary"])


@pytest.fixture
def charts_of(run, tables):
    def make(name):
        own = {key: tables[key] for key in (name, "spectrum_fit")}
        return analysis_charts(SearchData(run[0], run[1], run[2] | own, ()))[1].charts

    return make


def test_empty_tables_give_no_chart(run):
    assert analysis_charts(SearchData(*run)) == []


def test_each_analysis_says_which_models_and_images_and_names_stay_text(run, tables):
    intro, *groups = analysis_charts(SearchData(run[0], run[1], run[2] | tables, ()))
    assert "the first 300 of the test set" in intro.text and "A ring holds" in intro.text
    assert tuple(CAPTIONS) == ANALYSES
    for name, group in zip(ANALYSES, groups, strict=True):
        assert not any(NAME in json.dumps(json.loads(chart.figure.to_json())) for chart in group.charts)
        named = [chart.title for chart in group.charts if chart.title]
        named += [entry.name for chart in group.charts for entry in legend(chart.figure)]
        assert (named == ["baseline, seed 4", f"{NAME} (W 8), seed 4"]) == (name != "spectrum")


def test_heat_maps_share_readable_scales_and_keep_their_cells(charts_of, tables):
    tables["heat_map"].loc[tables["heat_map"]["family"] == NAME, "error"] += 0.1
    baseline, other = (chart.figure for chart in charts_of("heat_map"))
    assert baseline.layout.coloraxis == other.layout.coloraxis
    assert baseline.layout.coloraxis.colorbar.ticktext == ("0%", "30%", "60%")
    assert [trace.coloraxis for trace in baseline.data] == ["coloraxis", "coloraxis2"]
    assert (baseline.layout.xaxis.title.text, baseline.layout.yaxis.title.text) == (
        "Cycles across",
        "Cycles down",
    )
    cells = baseline.data[0]
    assert cells.z[cells.y.index(1)][cells.x.index(-1)] == 0.5


def test_a_model_without_a_first_layer_has_only_its_error_mapped(charts_of, tables):
    tables["heat_map"]["first_layer_relative_change"] = None
    assert [trace.coloraxis for chart in charts_of("heat_map") for trace in chart.figure.data] == [
        "coloraxis"
    ] * 2


def test_two_models_of_one_family_are_told_apart(charts_of, tables):
    tables["heat_map"]["family"] = "bass"
    assert len({chart.title for chart in charts_of("heat_map")}) == 2


def test_curves_are_sorted_and_keep_their_familys_colour(charts_of, run):
    curve = charts_of("band_accuracy")[0].figure.data[-1]
    assert list(curve.y) == [0, 0.5, 1] and curve.line.color == SearchData(*run).styles[NAME].colour


def test_the_datas_spectrum_takes_no_familys_colour(charts_of):
    colours = {entry.colour for entry in legend(charts_of("spectrum")[0].figure)}
    assert len(colours) == 2 and not colours & {GREY, *PALETTE}


def test_filters_are_drawn_in_colour_with_the_strongest_first(charts_of):
    mosaic = np.asarray(charts_of("filters")[0].figure.data[0].z)
    assert mosaic[0, 1].tolist() == [255, 128, 128] and mosaic[2, 0].tolist() == [128, 128, 64]


def test_landscapes_share_one_logarithmic_scale_and_skip_overflows(charts_of):
    baseline, other = (chart.figure for chart in charts_of("landscape"))
    assert len(baseline.data) == 3 and baseline.layout.coloraxis == other.layout.coloraxis
    assert "Direction 1" in baseline.layout.xaxis.title.text and baseline.layout.yaxis.title.text
    np.testing.assert_allclose(baseline.data[0].z, [[2, -3, 2], [2, -3, 2], [2, -3, np.nan]])
