import pytest

from raysearch.report.charts.grids import grid_charts
from raysearch.report.inputs import SearchData


@pytest.fixture
def chart_of(simulated):
    def make(family, *overrides, **options):
        run = simulated(*overrides, keys={"families": {"f": family}}, final=False, **options)
        (chart,) = grid_charts(SearchData(*run))
        return chart, run[2]

    return make


def test_cells_mark_the_pick_and_those_below_z_or_diverged(chart_of, space):
    def status(trial):
        return "diverged" if trial["label"] == "W 8, σ 1" else "completed"

    chart, tables = chart_of(space["families"]["noise"], status=status)

    pick, cells = tables["selection"].iloc[1], chart.figure.data[0].text
    assert chart.title == "f: W × σ"
    for row in tables["trials"].query("family == 'f' and status == 'completed'").itertuples():
        cell = cells[[0.3, 1].index(row.patch_gaussian_sigma)][[8, 16, 24].index(row.patch_gaussian_width)]
        assert f"{row.clean_accuracy:.1%}" in cell
        assert ("★" in cell) == (row.config_id == pick.config_id)
        assert ("✕" in cell) == (row.clean_accuracy < pick.min_clean_accuracy - 1e-9)
    assert [(note.x, note.y, note.text) for note in chart.figure.layout.annotations] == [(0, 1, "diverged")]


def test_a_third_axis_is_decided_by_the_rule(chart_of, space):
    chart, _ = chart_of(space["families"]["noise"] | {"train": {"lr": [0.1, 0.2]}})
    assert str(chart.figure.data[0].text).count("★") == 1
    assert "other settings" in chart.caption


def test_an_axis_of_words_keeps_its_null(chart_of):
    chart, _ = chart_of({"train": {"adversarial": [None, {"objective": "mart"}]}})
    assert (
        chart.figure.layout.xaxis.ticktext == ("#1", "#2") and "#1 none; #2 objective mart" in chart.caption
    )
    assert len(chart.figure.data[0].z[0]) == 2


def test_all_families_share_one_colour_scale(simulated):
    run = simulated(final=False)
    scores = 100 * run[2]["trials"]["relative_robustness"]
    noise, bass = (chart.figure.layout.coloraxis for chart in grid_charts(SearchData(*run)))
    assert (noise.cmin, noise.cmax) == (bass.cmin, bass.cmax) == pytest.approx((scores.min(), scores.max()))


def test_a_range_is_drawn_as_points(chart_of):
    step = {"patch_gaussian": {"width": [8, 16], "sigma": {"low": 0.1, "high": 1, "log": True}}}
    chart, _ = chart_of({"augment": [step]}, "search.method=optuna")
    assert chart.figure.layout.yaxis.type == "log"
    assert chart.figure.data[0].marker.symbol.count("star") == 1
