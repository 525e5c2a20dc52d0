import copy
import json
import shlex

import numpy as np
import pytest

from raysearch.report import write_up
from raysearch.report.advice import search_steps
from raysearch.report.charts.curves import severity_charts
from raysearch.report.formats.markdown import to_lines
from raysearch.report.formats.verdict_json import as_json
from raysearch.report.runner_up import runner_up
from raysearch.report.sections.figures import search_figures
from raysearch.report.verdict import search_verdict
from raysearch.report.verdict_figures import COULD_BE_CHANCE
from raysearch.report.wording import points
from raysearch.selection.rule import select
from raysearch.spec import load_spec
from tests.report.cases import judged, verdict
from tests.report.made_up import set_test_results

FAMILIES = {name: {"augment": [{"cutout": {"width": width}}]} for name, width in (("a", 4), ("b", 8))}
LOCATION = "/my runs/x"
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
    found = to_lines(verdict(run, LOCATION))
    assert len(found) <= 8
    return found


def commands(run):
    return {item.text: shlex.split(item.command)[1:] for item in verdict(run, LOCATION).commands}


def passed_over(run):
    """The family of the model that tested better than the pick, and the figure that the note is about."""
    findings = judged(run)
    ahead = runner_up(findings.run, findings.measures)
    return ahead.model.family, ahead.measure.column, round(ahead.lead, 3)


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        ({}, "gain"),
        ({"corruption": 0.6}, "gain"),
        ({"gaussian": 0.5}, "gain"),
        ({"gaussian": 0.4}, "gain"),
        ({"clean": 0.88}, "gain"),
        ({"corruption": 0.5}, "lower_under_corruptions"),
        ({"corruption": 0.596}, "lower_under_corruptions"),
        ({"gaussian": 0.504, "corruption": 0.604}, "no_clear_gain"),
        ({"gaussian": 0.4, "corruption": 0.6}, "worse_in_metric"),
        ({"clean": 0.8}, "costs_clean_accuracy"),
    ],
)
def test_the_headline_says_use_only_if_the_test_set_agrees(run, results, reason):
    set_test_results(run[2], "a", **ROBUST | results)
    findings = judged(run)
    decision = findings.decision
    shipped = ("use", "a") if reason == "gain" else ("keep_baseline", "baseline")
    assert (decision.reason, decision.kind, decision.model.family) == (reason, *shipped)
    could_be_chance = reason == "no_clear_gain" or results == {"corruption": 0.596}
    shown = search_verdict(findings)
    assert (shown.figures[-1].value == COULD_BE_CHANCE) == could_be_chance
    assert shown.figures[-1].value in to_lines(shown)[4] and len(to_lines(shown)) <= 8


def test_the_terminal_and_the_json_give_the_same_figures_with_the_users_metric_first(run):
    set_test_results(run[2], "a", clean=0.89, gaussian=0.8, corruption=0.7)

    headline, own, corrupted, clean, sure, export = lines(run)
    found = as_json(judged(run))

    assert (found["decision"], found["headline"], found["family"]) == ("use", headline, "a")
    assert found["trial_id"] == run[2]["summary"].query("family == 'a' and seed == 0")["trial_id"].item()
    expected = {
        "test_gaussian_accuracy": (0.8, 0.3),
        "corruption_accuracy": (0.7, 0.1),
        "test_accuracy": (0.89, -0.01),
    }
    for line, (name, wanted) in zip((own, corrupted, clean), expected.items(), strict=True):
        value, difference, low, high = map(
            found["measures"][name].get, ("value", "difference", "low", "high")
        )
        assert (value, difference) == pytest.approx(wanted) and low < difference < high
        assert line.endswith(
            f"{value:.1%}; {points(difference)} points ({points(low)} to {points(high)}) over seeds"
        )
    assert "Confirmed" in sure and "3 seeds" in sure
    assert export == "Export it: raysearch export '/my runs/x' --to model.onnx"


def test_the_export_command_writes_the_baseline_when_that_is_kept(run):
    assert commands(run) == {"Export it": ["export", "/my runs/x", "--to", "model.onnx"]}


def test_a_higher_mce_is_reported_and_vetoes_nothing(run):
    set_test_results(run[2], "baseline", corruption=[0.2] * 5 + [0.9] * 10)
    set_test_results(run[2], "b", corruption=0.1)
    set_test_results(run[2], "a", corruption=[0.6] * 5 + [0.8] * 10)
    found = as_json(judged(run))
    assert (found["reason"], found["decided_by"]) == ("gain", "corruption_accuracy")
    assert found["measures"]["mce"]["low"] > 0


def test_a_better_model_beside_the_baseline_is_named(run):
    select_with(run, b=(0.95, 0.52))
    set_test_results(run[2], "b", clean=0.95, corruption=0.7)

    found = lines(run)

    assert judged(run).decision.reason == "baseline_picked"
    assert passed_over(run) == ("b", "corruption_accuracy", 0.1)
    assert "b (W 8) tested better, but test figures never choose." in found
    steps = search_steps(judged(run, LOCATION).run)
    (misled,) = (step for step in steps if step.reason == "misled_by_relative")
    assert shlex.split(misled.command) == ["raysearch", "select", "/my runs/x", "--metric", "absolute"]
    assert "95.00% against 90.00%" in misled.text


def test_a_better_model_is_named_and_the_pick_stands(run):
    set_test_results(run[2], "a", **ROBUST)
    set_test_results(run[2], "b", clean=0.92, corruption=0.8)
    select_with(run, a=(0.9, 0.7), b=(0.9137, 0.6))
    assert judged(run).decision.model.family == "a"
    assert passed_over(run) == ("b", "corruption_accuracy", 0.1)
    assert lines(run)[-2].startswith("b (W 8)")


def test_with_one_seed_no_gain_is_firm(run):
    set_test_results(run[2], "a", **ROBUST)
    run[2]["summary"] = run[2]["summary"].query("seed == 0")
    run[1].launch = ["run", "--in-process"]
    assert judged(run).decision.reason == "too_few_seeds"
    assert verdict(run).figures[-1].value == "Unconfirmed"
    assert commands(run)["Confirm it"] == ["run", "/my runs/x", "--in-process"]

    select_with(run)
    assert judged(run).decision.kind == "keep_baseline"


def test_a_baseline_below_z_is_never_what_to_keep(run):
    run = (load_spec(run[0].model_dump(mode="json"), ["selection.min_clean_accuracy=85%"]), *run[1:])
    select_with(run, baseline=(0.8, 0.5), a=(0.9, 0.7))
    assert judged(run).decision.kind == "promising"
    set_test_results(run[2], "baseline", clean=0.8)
    assert (judged(run).decision.kind, judged(run).decision.reason) == ("use", "first_unacceptable")


def test_a_model_that_guesses_is_not_usable_and_not_highlighted(run):
    for family in ("baseline", "a"):
        set_test_results(run[2], family, clean=0.12)
    run[2]["summary"]["test_accuracy"] = 0.12
    written = write_up(*run)
    found = json.loads(written.files["results/verdict.json"])
    assert (found["decision"], found["reason"], found["family"]) == ("none", "near_guessing", None)
    assert written.verdict[0] == found["headline"]
    assert 'class="chosen"' not in written.files["report.html"] and "train.epochs" in written.verdict[-1]


@pytest.mark.parametrize(
    ("fraction", "text"), [(-0.0002, "−0.02"), (0.0004, "+0.04"), (0.001, "+0.1"), (0, "0.0")]
)
def test_a_small_difference_keeps_its_sign(fraction, text):
    assert points(fraction) == text


@pytest.mark.parametrize(("smoothing", "loss", "warns"), [(0, 0.8, True), (0, 0.3, False), (0.2, 1.0, False)])
def test_an_undertrained_baseline_is_pointed_out(simulated, smoothing, loss, warns):
    run = simulated(f"train.label_smoothing={smoothing}", keys={"families": FAMILIES}, final=False)
    run[2]["epochs"]["loss"] = loss
    found = [step.command for step in search_steps(judged(run).run) if step.reason == "undertrained"]
    assert [command.endswith("--set train.epochs=60") for command in found] == [True] * warns


def test_a_share_of_resamples_is_called_what_it_is(three_models):
    text = " ".join(getattr(block, "text", "") for block in search_figures(judged(three_models)).blocks)
    assert "of 2,000 resamples of these validation images" in text
    assert "not its chance of being picked again on new images" in text


def test_a_pick_without_test_figures_is_not_recommended(simulated):
    assert judged(simulated(final=False)).decision.reason == "untested"


def test_nothing_is_highlighted_if_nothing_reached_z(simulated):
    written = write_up(*simulated("selection.min_clean_accuracy=99.9%", final=False))
    found = json.loads(written.files["results/verdict.json"])
    assert (found["decision"], found["reason"]) == ("none", "below_z") and "99.9%" in written.verdict[0]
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
    assert "is the mean over fog and spatter at five severities" in written.files["report.md"]
    assert written.verdict[1].endswith(mark) and written.files["results/summary.tex"].count(mark) == 6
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

    assert json.loads(written.files["results/verdict.json"])["reason"] == "worse_on_shifted_sets"
    assert written.verdict[1].split()[:6] == ["Shifted", "accuracy", "80.0%;", "a:", "−10.0", "points"]
    assert "the half that did not select of night and site b." in written.files["report.md"]
    assert "under fog and low_light at severity 2." in written.files["report.md"]
    assert "| night (300 images) | site b (300 images) |" in written.files["report.md"]


def test_the_severity_chart_averages_the_corruptions_that_the_table_does(simulated):
    final = "final={corruptions: {names: [fog, low_light], severities: [1, 4]}, attacks: []}"
    findings = judged(simulated(final, keys={"families": FAMILIES}))
    (chart,) = severity_charts(findings.run)
    estimates = findings.measures.accuracy["corruption_accuracy"].estimates
    in_table = [100 * estimate.score.value for estimate in estimates]
    assert [np.mean(line.y) for line in chart.figure.data] == pytest.approx(in_table)


def test_a_corruption_that_a_model_trained_on_is_marked_for_that_model_alone(simulated):
    families = {"camera": {"augment": [{"corrupt": {"names": ["fog"]}}]}}
    final = "final={corruptions: {names: [fog, snow], severities: [2]}, attacks: []}"
    ranked = ("selection.metric=corruptions", "selection.corruptions={names: [fog], severities: [2]}")
    run = simulated(final, *ranked, keys={"families": families})
    cells = run[2]["corruptions"]
    cells["trained_on"] = (cells["family"] == "camera") & (cells["corruption"] == "fog")

    files = write_up(*run).files

    assert [line[:6] for line in files["results/summary.tex"].splitlines() if "trained on fog" in line] == [
        "camera"
    ]
    assert "camera trained on fog, which the selection score" in files["report.md"].split("## All trials")[1]
    assert '"name": "camera (trained on some)"' in files["report.html"]
