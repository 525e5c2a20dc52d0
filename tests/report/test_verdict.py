import copy
import shlex

import numpy as np
import pytest

from raysearch.report import write_up
from raysearch.report.formats.markdown import to_lines
from raysearch.report.inputs import ReportData
from raysearch.report.measures import measure
from raysearch.report.sections.verdict import verdict
from raysearch.selection.rule import select
from tests.report.made_up import set_test_results

FAMILIES = {name: {"augment": [{"cutout": {"width": width}}]} for name, width in (("a", 4), ("b", 8))}
PLAIN = {"clean": 0.9, "gaussian": 0.5, "corruption": 0.6}
ROBUST = {"clean": 0.9, "gaussian": 0.7, "corruption": 0.7}


@pytest.fixture(scope="module")
def three_models(simulated):
    return simulated("final.attacks=[]", "seeds=[0, 1, 2]", keys={"families": FAMILIES})


@pytest.fixture
def run(three_models):
    """A run in which the rule picks `a`, and all three models have the same test results."""
    run = copy.deepcopy(three_models)
    select_with(run, a=(0.9, 0.7))
    for family in ("baseline", "a", "b"):
        set_test_results(run[2], family, **PLAIN)
    return run


def select_with(run, baseline=(0.9, 0.5), a=(0.9, 0.4), b=(0.89, 0.45)):
    """Set each family's clean and Gaussian accuracy in selection."""
    trials, settings = run[2]["trials"], run[0].selection
    trials[["clean_accuracy", "gaussian_accuracy"]] = np.repeat([baseline, a, b], len(run[0].seeds), axis=0)
    run[2]["selection"] = select(trials, settings.min_clean_accuracy, settings.metric)


def lines(run):
    data = ReportData(*run, (), location="/my runs/x")
    return to_lines(verdict(data, measure(data)))


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ({}, "Use a (W 4)"),
        ({"corruption": 0.5}, "tested worse than the baseline in corruption accuracy and mCE"),
        ({"corruption": 0.6}, "tested no better than the baseline in corruption accuracy and mCE"),
        ({"corruption": 0.604}, "is not shown to beat the baseline in corruption accuracy and mCE"),
        ({"gaussian": 0.4}, "beat the baseline in corruption accuracy, but did worse in Gaussian accuracy"),
        ({"clean": 0.88}, "Use a (W 4)"),
        ({"clean": 0.8}, "tested more robust, but less accurate than Z allows"),
    ],
)
def test_the_headline_says_use_only_if_the_test_set_agrees(run, results, expected):
    set_test_results(run[2], "a", **ROBUST | results)
    assert lines(run)[0].removeprefix("The rule's pick, a (W 4), ") == expected


def test_fewer_errors_and_a_higher_mce_are_both_told(run):
    set_test_results(run[2], "baseline", corruption=[0.2] * 5 + [0.9] * 10)
    set_test_results(run[2], "b", corruption=0.1)
    set_test_results(run[2], "a", corruption=[0.6] * 5 + [0.8] * 10)
    headline, _, figures, *_ = lines(run)
    assert headline.endswith("beat the baseline in corruption accuracy, but did worse in mCE")
    assert "is 73.3%, 6.7 points above the baseline" in figures
    assert "divided by the baseline's, is 1.500" in figures and "The two disagree" in figures


def test_the_baseline_is_not_kept_beside_a_better_model(run):
    select_with(run, b=(0.95, 0.52))
    assert lines(run)[0] == "Keep the baseline"
    set_test_results(run[2], "b", clean=0.95, corruption=0.7)

    found = lines(run)

    assert found[0] == "The rule keeps the baseline, but b (W 8) tested more robust"
    assert not any("clear" in line for line in found)
    rival, misled, command = found[-3:]
    assert "b (W 8) has clean accuracy 95.0%" in rival and "corruption accuracy 70.0%" in rival
    assert "biases them upward" in rival
    assert shlex.split(command) == ["raysearch", "select", "/my runs/x", "--metric", "absolute"]
    assert "only rewards low clean accuracy" in misled and "95.00% against 90.00%" in misled


def test_a_better_model_is_named_and_no_z_or_metric_is_fitted_to_it(run):
    set_test_results(run[2], "a", **ROBUST)
    set_test_results(run[2], "b", clean=0.92, corruption=0.8)
    select_with(run, a=(0.9, 0.7), b=(0.9137, 0.6))
    found = lines(run)
    assert found[0] == "The rule picks a (W 4), but b (W 8) tested better"
    assert found[-1].endswith("The pick stands: choosing a model by its test figures biases them upward.")
    assert not any("raysearch " in line for line in found)


def test_with_one_seed_no_gain_is_firm(run):
    set_test_results(run[2], "a", **ROBUST)
    run[2]["summary"] = run[2]["summary"].query("seed == 0")
    assert lines(run)[0].endswith("looks promising, but needs more seeds to tell a gain from luck")

    select_with(run)
    assert lines(run)[0] == "Keep the baseline"


@pytest.mark.parametrize(("smoothing", "loss", "warns"), [(0, 0.8, True), (0, 0.3, False), (0.2, 1.0, False)])
def test_an_undertrained_baseline_is_pointed_out(simulated, smoothing, loss, warns):
    run = simulated(f"train.label_smoothing={smoothing}", keys={"families": FAMILIES}, final=False)
    run[2]["epochs"]["loss"] = loss
    text = "\n".join(lines(run))
    assert ("undertrained" in text) == ("--set train.epochs=60" in text) == warns


def test_a_share_of_resamples_is_called_what_it_is(three_models):
    text = " ".join(lines(three_models))
    assert "of 2,000 resamples of these validation images" in text
    assert "not its chance of being picked again on new images" in text


def test_a_pick_without_test_figures_is_not_recommended(simulated):
    assert lines(simulated(final=False))[0].endswith("has not been tested against the baseline")


def test_nothing_is_highlighted_if_nothing_reached_z(simulated):
    written = write_up(*simulated("selection.min_clean_accuracy=99.9%", final=False))
    assert written.verdict[0] == "No configuration reached Z"
    assert "points below Z" in written.files["report.md"]
    assert not any("resamples" in line and "picks it" in line for line in written.verdict)
    assert "| **" not in written.files["report.md"] and 'class="chosen"' not in written.files["report.html"]
    assert "textbf" not in written.files["results/summary.tex"]


def test_a_benchmark_corruption_that_selected_is_marked_wherever_it_appears(simulated):
    z, chosen = "selection.min_clean_accuracy=0", "selection.corruptions={names: [fog, spatter], images: 100}"
    run = simulated(
        "selection.metric=corruptions", z, chosen, "final.attacks=[]", keys={"families": FAMILIES}
    )

    written = write_up(*run)

    mark, page = "includes fog, used in selection", written.files["report.html"]
    assert "is the mean over fog and spatter at five severities" in written.verdict[1]
    assert written.verdict[2].count(mark) == 2 and written.files["results/summary.tex"].count(mark) == 6
    evaluated = written.files["report.md"].split("### Every evaluated model")[1].split("\n## ")[0]
    assert evaluated.count(mark) == 6
    assert f"It {mark}." in page and '"fog \\u2020"' in page and '"snow"' in page
    assert "The rule ranked by fog, so" in written.files["report.md"]


def test_shifted_sets_are_shown_and_decide_under_their_metric(simulated):
    sets = ("data.shifted={night: n, site b: s}", "selection.metric=shifted", "selection.accuracy=balanced")
    final = "final={corruptions: {names: [fog, low_light], severities: [2]}, attacks: []}"
    run = simulated(*sets, final, "selection.min_clean_accuracy=0", keys={"families": {"a": FAMILIES["a"]}})
    for family, shifted in (("baseline", 0.8), ("a", 0.7)):
        set_test_results(run[2], family, **PLAIN, shifted=shifted)

    written = write_up(*run)

    assert written.verdict[0].endswith("tested worse than the baseline in shifted accuracy")
    assert "the half that did not select of night and site b, is 70.0%" in written.verdict[2]
    assert "under fog and low_light at severity 2, is 60.0%" in written.verdict[2]
    assert "| night (300 images) | site b (300 images) |" in written.files["report.md"]
