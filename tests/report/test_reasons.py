"""The words of each reason code, the shares of a gain, and what counts as a seed."""

import typing

import numpy as np
import pandas as pd
import pytest

from raysearch.report.advice import search_steps
from raysearch.report.decision import Reason
from raysearch.report.formats.markdown import to_lines
from raysearch.report.formats.verdict_json import as_json
from raysearch.report.inputs import SearchData
from raysearch.selection.estimates import estimate_accuracies
from raysearch.spec import load_spec
from tests.report.cases import (
    CUTOUT,
    PLAIN,
    PROBES,
    QUICK,
    ROBUST,
    blind_detector,
    comparison,
    judged,
    one_answer,
    photographs,
    search,
    unscored,
    verdict,
    with_original,
    with_results,
)
from tests.report.made_up import set_test_results

IDS = ["trial_id", "config_id"]
CUT = "the small network, trained from scratch with Cutout (W 4)"
DINO = "DINOv2-small, fine-tuned with Patch Gaussian (W 16, σ 0.5)"
GUESSING = PLAIN | {"clean": 0.12}
WORDS = {
    "gain": (search, f"Use {CUT}: +20.0 points in Gaussian accuracy"),
    "network_gain": (photographs, f"Use {DINO}: +30.0 points in Gaussian accuracy"),
    "only_model": (
        lambda simulated: simulated(*QUICK, keys={"families": {}, "model": "resnet18"}),
        "Use resnet18, trained from scratch: it is the only model",
    ),
    "first_unacceptable": (
        lambda simulated: search(
            simulated,
            "selection.min_clean_accuracy=85%",
            a=PLAIN,
            baseline=PLAIN | {"clean": 0.8},
            selection=((0.8, 0.5), (0.9, 0.7)),
        ),
        f"Use {CUT}: +10.0 points in clean accuracy, and the baseline misses Z",
    ),
    "pick_misses_z": (
        lambda simulated: photographs(simulated, patch=ROBUST | {"clean": 0.8}),
        "Use DINOv2-small, probed: patch (W 16, σ 0.5, fine-tuned) has −10.0 points in clean accuracy "
        "against the family backbones, and misses Z",
    ),
    "untested": (
        lambda simulated: with_results(
            simulated(*QUICK, keys={"families": CUTOUT}, final=False),
            {"baseline": (0.9, 0.5), "a": (0.9, 0.7)},
        ),
        f"T{CUT[1:]}, is promising, but has not been tested against the baseline",
    ),
    "too_few_seeds": (
        lambda simulated: search(simulated, seeds=1),
        f"T{CUT[1:]}, is promising, but its +20.0 points in Gaussian accuracy may be a lucky seed",
    ),
    "baseline_picked": (
        lambda simulated: search(simulated, selection=((0.9, 0.5), (0.9, 0.4))),
        "Keep the baseline: the rule picked it, with 50.0% Gaussian accuracy on the validation images",
    ),
    "no_clear_gain": (
        lambda simulated: search(simulated, a=PLAIN),
        "Keep the baseline: a (W 4) has 0.0 points in Gaussian accuracy, which could be chance",
    ),
    "lower_under_corruptions": (
        lambda simulated: search(simulated, a=ROBUST | {"corruption": 0.5}),
        "Keep the baseline: a (W 4) has −10.0 points in accuracy on 1 corruption",
    ),
    "worse_on_shifted_sets": (
        lambda simulated: search(simulated, "data.shifted={night: n}", a=ROBUST | {"shifted": 0.5}),
        "Keep the baseline: a (W 4) has −10.0 points in shifted accuracy",
    ),
    "worse_in_metric": (
        lambda simulated: search(simulated, a=PLAIN | {"gaussian": 0.4}),
        "Keep the baseline: a (W 4) has −10.0 points in Gaussian accuracy",
    ),
    "costs_clean_accuracy": (
        lambda simulated: search(simulated, a=ROBUST | {"clean": 0.8}),
        "Keep the baseline: a (W 4) has −10.0 points in clean accuracy, and misses Z",
    ),
    "training_alone": (
        with_original,
        "Keep the baseline: it has +20.0 points in Gaussian accuracy against the original, "
        "and a (W 4) is not shown to add to that",
    ),
    "pick_unusable": (
        lambda simulated: one_answer(search(simulated), "a"),
        "Keep the baseline: a (W 4) is right on no class but good",
    ),
    "trade_off": (
        lambda simulated: comparison(search(simulated, a=ROBUST | {"clean": 0.8}, seeds=1)),
        "Keep baseline: a has +10.0 points in accuracy on 1 corruption, but −10.0 points in clean accuracy",
    ),
    "first_is_better": (
        lambda simulated: comparison(search(simulated, a=PLAIN | {"clean": 0.8}, seeds=1)),
        "Keep baseline: a has −10.0 points in clean accuracy",
    ),
    "no_pick": (
        lambda simulated: simulated(*QUICK, keys={"families": CUTOUT}, status=lambda trial: "failed"),
        "No model is usable: 2 trials failed",
    ),
    "below_z": (
        lambda simulated: search(simulated, "selection.min_clean_accuracy=99%"),
        "No model is usable: none reaches the required 99.0% clean accuracy",
    ),
    "not_scored": (unscored, "No model is usable: baseline has not been scored"),
    "one_answer": (
        lambda simulated: one_answer(search(simulated), "a", "baseline"),
        "No model is usable: a (W 4) is right on no class but good",
    ),
    "near_guessing": (
        lambda simulated: search(simulated, a=GUESSING, baseline=GUESSING),
        "No model is usable: a (W 4) is hardly better than guessing (12.0% right)",
    ),
    "finds_no_objects": (blind_detector, "No model is usable: a (W 4) finds hardly any object (AP50 2.0%)"),
}


@pytest.mark.parametrize("reason", typing.get_args(Reason))
def test_each_reason_names_the_figure_that_decided(simulated, reason):
    make, headline = WORDS[reason]
    decision = judged(make(simulated)).decision
    assert (decision.reason, decision.headline) == (reason, headline)


def test_another_network_and_its_augmentation_each_get_their_share(simulated):
    run = photographs(simulated, patch=ROBUST | {"clean": 0.89})

    found, shown = as_json(judged(run)), verdict(run)

    shares = found["shares"]
    assert (found["decision"], found["family"], shares["measure"]) == (
        "use",
        "patch",
        "test_gaussian_accuracy",
    )
    assert shares["control"] == run[2]["summary"].query("family == 'backbones'")["trial_id"].item()
    for name, expected in (("network", 0.1), ("augmentation", 0.2)):
        assert 0 < shares[name]["low"] < shares[name]["difference"] == pytest.approx(expected)
    network, augmentation = shown.details
    assert network.startswith("Network's share: +10.0 points (") and "DINOv2-small, probed" in network
    assert "60.0% accuracy on 1 corruption and 90.0% clean accuracy" in network
    assert "+20.0 points (" in augmentation and "not confirmed" in augmentation
    assert {network, augmentation} <= set(to_lines(shown))


def test_one_seed_is_not_enough_where_the_network_alone_shows_no_gain(simulated):
    run = photographs(simulated, probe={"clean": 0.9, "gaussian": 0.4, "corruption": 0.5})
    assert judged(run).decision.reason == "too_few_seeds"


@pytest.mark.parametrize("seeds", ["[0]", "[0, 1, 2]"])
def test_a_probe_is_one_model_however_often_it_was_fitted(simulated, seeds):
    run = photographs(simulated, f"seeds={seeds}", picked="backbones")
    found = as_json(judged(run))
    assert (found["reason"], found["family"], len(found["trial_ids"])) == ("gain", "backbones", 1)
    assert "no seed changes it" in verdict(run).figures[-1].detail


def test_one_seed_is_not_held_against_a_probe(simulated):
    def advised(run):
        return [step.command for step in search_steps(SearchData(*run)) if step.reason == "one_seed"]

    assert advised(photographs(simulated, "search.confirm=false"))
    assert not advised(photographs(simulated, "search.confirm=false", picked="backbones"))


def test_more_seeds_are_not_advised_for_a_tie_among_probes(simulated):
    keys = PROBES | {"families": {"backbones": {"train": {"label_smoothing": [0.1, 0.2]}}}}
    run = SearchData(*simulated("selection.min_clean_accuracy=0", keys=keys, final=False), ())
    run.configurations[["win_probability", "overall_probability"]] = 0.5
    assert run.model_of("backbones").pick.win_probability == 0.5
    assert not [step for step in search_steps(run) if step.reason in ("one_seed", "close_call")]


def test_no_command_is_said_to_confirm_one_probe_against_another(simulated):
    same_as_baseline = {"clean": 0.7, "gaussian": 0.4, "corruption": 0.5}
    decision = judged(photographs(simulated, probe=same_as_baseline, picked="backbones")).decision
    assert (decision.kind, decision.reason, decision.confirm) == ("promising", "no_clear_gain", "")


def test_a_kept_baseline_is_not_weighed_against_itself(simulated):
    families = PROBES["families"] | {"backbones": {"model": PROBES["model"]}}
    run = simulated(*QUICK, keys=PROBES | {"families": families})
    with_results(run, {"baseline": (0.9, 0.5), "backbones": (0.9, 0.5), "patch": (0.9, 0.4)})
    tables = run[2]
    baseline, twin = (tables["trials"].set_index("family").loc[name] for name in ("baseline", "backbones"))
    for name in ("trials", "selection", "summary"):
        tables[name] = tables[name].replace(dict(zip(twin[IDS], baseline[IDS], strict=True)))
    decision = judged(run).decision
    assert (decision.reason, decision.compared.family) == ("baseline_picked", "patch")


def test_a_rejected_mix_is_named_with_its_network(simulated):
    mix = "families.patch.augment=[{one_of: [{bass: {gamma: 0.75}}, {prime: {strength: 0.5}}]}]"
    decision = judged(photographs(simulated, mix, patch=ROBUST | {"clean": 0.8})).decision
    assert (decision.reason, decision.model.family) == ("pick_misses_z", "backbones")
    assert all(
        part in decision.headline for part in ("DINOv2-small, probed", "patch (DINOv2-small)", "−10.0")
    )


@pytest.mark.parametrize(("gaussian", "seeds"), [(0.7, 1), (0.71, 3)])
def test_probes_of_a_users_network_are_seeds_only_if_their_answers_differ(simulated, gaussian, seeds):
    """Runs of format 3 did not record whether such a network is the same under every seed."""
    keys = {
        "model": "nets:coarse",
        "train": {"freeze": "backbone"},
        "families": {"a": {"model": "nets:fine"}},
    }
    run = simulated(*QUICK, "seeds=[0, 1, 2]", keys=keys)
    with_results(run, {"baseline": (0.9, 0.5), "a": (0.9, 0.7)}, baseline=PLAIN, a=ROBUST)
    run[2]["outcomes"] = run[2]["outcomes"].query("split == 'test'").copy()
    set_test_results(run[2] | {"summary": run[2]["summary"].query("seed == 2")}, "a", gaussian=gaussian)

    found = as_json(judged(run))

    assert (found["reason"], len(found["trial_ids"])) == ("gain", seeds)


def test_copies_of_a_test_image_leave_an_interval_as_it_was():
    def width(copies):
        groups = np.r_[np.arange(80), np.full(copies, 79)]
        rows = [
            {
                "trial_id": name,
                "cell": "",
                "total": len(groups),
                "bits": np.packbits(groups >= wrong).tobytes(),
            }
            for name, wrong in (("first", 8), ("second", 0))
        ]
        found = estimate_accuracies({"": pd.DataFrame(rows)}, [["first"], ["second"]], 0, groups=groups)
        return found[""][1].change.high - found[""][1].change.low

    assert width(copies=2) == pytest.approx(width(copies=0), rel=0.1)


def test_nothing_is_confirmed_of_a_model_that_is_not_usable(simulated):
    assert verdict(one_answer(search(simulated), "a", "baseline")).figures[-1].value.startswith("±")


def test_the_values_are_of_the_first_seed_even_if_another_tested_better(simulated):
    run = search(simulated)
    summary = run[2]["summary"]
    later = summary.assign(family=summary["family"].where(summary["seed"] > 0))
    set_test_results(run[2] | {"summary": later}, "a", gaussian=0.73)

    found = as_json(judged(run))

    assert found["trial_id"] == summary.query("family == 'a' and seed == 0")["trial_id"].item()
    figures = found["measures"]["test_gaussian_accuracy"]
    assert (figures["value"], figures["difference"]) == pytest.approx((0.7, 0.22))


def test_a_comparison_shows_every_measure_in_which_its_winner_is_worse(simulated):
    run = comparison(search(simulated, a=ROBUST | {"gaussian": 0.3}, seeds=1))
    run[2]["summary"][["ece", "latency_ms"]] = [(0.02, 1.0), (0.08, 3.0)]

    shown = verdict(run)

    assert shown.headline.endswith("though it is worse in Gaussian accuracy")
    assert [figure.title for figure in shown.figures if figure.tone == "worse"] == ["Gaussian accuracy"]
    assert shown.details == ["a is behind baseline in ECE (8.0% against 2.0%) and latency (3 ms against 1)."]


@pytest.mark.parametrize(
    ("runtimes", "is_compared"),
    [(["onnxruntime", "onnxruntime"], True), (["onnxruntime", "torch"], False), ([None, "torch"], True)],
)
def test_a_comparison_sets_only_times_of_one_runtime_against_each_other(simulated, runtimes, is_compared):
    run = comparison(search(simulated, seeds=1))
    run[2]["summary"] = run[2]["summary"].assign(latency_ms=[1.0, 3.0], latency_runtime=runtimes)
    assert len(verdict(run).details) == is_compared


def test_where_a_table_names_no_runtime_an_onnx_file_is_not_timed_against_torch(simulated):
    _, manifest, tables = comparison(search(simulated, seeds=1))
    tables["summary"]["latency_ms"] = [1.0, 3.0]
    references = {"baseline": {"file": "baseline.onnx"}, "a": {"file": "a.pt2"}}
    spec = load_spec({"data": {"source": "cifar10"}, "references": references}, QUICK[:1])
    assert verdict((spec, manifest, tables)).details == []
