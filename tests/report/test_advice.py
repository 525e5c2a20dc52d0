import math
import shlex
import typing

import pandas as pd
import pytest

from raysearch.report.advice import audit_steps, search_steps
from raysearch.report.advice.axes import widen
from raysearch.report.advice.step import StepReason
from raysearch.report.inputs import SearchData
from raysearch.report.sections.next_steps import search_next_steps
from raysearch.selection.rule import select
from raysearch.spec import load_spec
from tests.report.cases import CUTOUT, PLAIN, QUICK, comparison, judged, photographs, search, with_results


def suggestions(arguments):
    """Each suggested `--set` assignment, as a shell would pass it, by its key."""
    commands = [shlex.split(item.command) for item in search_steps(SearchData(*arguments, ()))]
    commands = [command for command in commands if "--set" in command]
    assert all(command[:-1] == ["raysearch", "run", "RUN", "--set"] for command in commands)
    return {assignment.partition("=")[0]: assignment for *_, assignment in commands}


def test_a_wider_grid_applies_and_keeps_every_old_value(simulated, space):
    name = "it's $v1.2"
    keys = {"families": {name: {"augment": [{"bass": {"tau": [1.23456789, "e"], "gamma": [0.25, 0.75]}}]}}}
    found = suggestions(simulated("selection.min_clean_accuracy=0", keys=keys, final=False))
    edges = [assignment for key, assignment in found.items() if key.startswith("families")]
    tau, gamma = load_spec(space | keys, edges).spaces[name].axes
    assert tau.choices == (1.23456789, math.e, 4.2)
    assert gamma.choices == (0.25, 0.75, 1)


def test_the_suggested_z_can_be_reached(simulated, space):
    run = simulated("selection.min_clean_accuracy=baseline + 4%", final=False)
    spec = load_spec(space, suggestions(run).values())
    assert select(run[2]["trials"], spec.selection.min_clean_accuracy)["meets_minimum"].any()
    assert spec.train.epochs == 2 * run[0].train.epochs


def test_far_below_z_the_advice_is_the_recipe(simulated):
    run = simulated("selection.min_clean_accuracy=99.9%", final=False)
    assert list(suggestions(run)) == ["train.epochs", "selection.min_clean_accuracy"]
    gap = 99.9 - 100 * run[2]["trials"]["clean_accuracy"].max()
    first = search_steps(SearchData(*run))[0]
    assert first.reason == "recipe_falls_short" and f"{gap:.1f} points" in first.text


def test_far_below_z_a_lower_rate_is_advised_only_after_a_divergence(simulated):
    def status(trial):
        return "diverged" if trial["label"] == "W 8, σ 0.3" else "completed"

    run = simulated("selection.min_clean_accuracy=99.9%", final=False, status=status)
    assert "train.lr" in suggestions(run)


def test_there_are_three_steps_at_most_and_they_run_where_the_run_did(simulated):
    run = simulated(final=False)
    run[1].launch = ["run", "--address", "head:6379"]
    findings = judged(run)
    (bullets,) = search_next_steps(findings).blocks
    assert len(bullets.items) == 3 < len(search_steps(findings.run))
    assert all(item.command.startswith("raysearch run RUN --address head:6379 ") for item in bullets.items)


def with_widths(simulated, widths, clean, gaussian):
    """The baseline has 90%, and Z is 88%."""
    run = simulated(keys={"families": {"f": {"augment": [{"cutout": {"width": widths}}]}}}, final=False)
    trials = run[2]["trials"]
    trials["clean_accuracy"], trials["gaussian_accuracy"] = [0.9, *clean], [0.1, *gaussian]
    run[2]["selection"] = select(trials, run[0].selection.min_clean_accuracy)
    return run


def along_width(simulated, widths, clean, gaussian):
    """The widths that are suggested."""
    run = with_widths(simulated, widths, clean, gaussian)
    return suggestions(run).get("families.f.augment.0.cutout.width", "").partition("=")[2]


@pytest.mark.parametrize(
    ("widths", "expected"), [([8, 16], "[8, 12, 16]"), (["25%", "50%"], "[8, 12, 16]"), ([8, 9], "")]
)
def test_a_near_miss_of_z_asks_for_a_value_between_and_not_for_one_away(simulated, widths, expected):
    assert along_width(simulated, widths, clean=[0.89, 0.879], gaussian=[0.5, 0.7]) == expected


def test_a_family_below_z_is_made_milder_even_if_its_strongest_setting_is_its_best(simulated):
    assert along_width(simulated, [8, 16], clean=[0.8, 0.81], gaussian=[0.5, 0.7]) == "[4, 8, 16]"


def test_a_tie_asks_for_more_seeds(simulated, space):
    assert load_spec(space, [suggestions(simulated(final=False))["search.confirm"]]).search.confirm.seeds == 3
    twins = {
        "families": {
            name: {"augment": [{"cutout": {"width": width}}]} for name, width in (("a", 4), ("b", 8))
        }
    }
    run = simulated("selection.min_clean_accuracy=0", "seeds=[1]", keys=twins, final=False)
    assert suggestions(run) == {"seeds": "seeds=[1, 0, 2]"}


def test_answering_one_of_uneven_classes_asks_for_balanced_accuracy(simulated):
    run = simulated(final=False)
    run[2]["gaussian"]["top_class_share"] = 0.97
    assert "selection.accuracy" not in suggestions(run)
    run[2]["labels"]["label"] = run[2]["labels"]["label"].clip(upper=1)
    assert suggestions(run)["selection.accuracy"] == "selection.accuracy=balanced"


def test_divergence_asks_for_a_lower_learning_rate(simulated):
    assert suggestions(simulated(status=lambda trial: "diverged")) == {"train.lr": "train.lr=0.03"}


@pytest.mark.parametrize(
    ("step", "value", "expected"),
    [
        ({"cutout": {"width": [8, 12, 16]}}, 12, None),
        ({"cutout": {"width": [8, 12, 16]}}, 16, ("high", [8, 12, 16, 20])),
        ({"cutout": {"width": [5, 16]}}, 5, ("low", [2, 5, 16])),
        ({"cutout": {"width": [1, 16]}}, 1, None),
        ({"cutout": {"width": [32, 64]}}, 64, None),
        ({"bass": {"tau": [20, 400]}}, 400, ("high", [20, 400, 1200])),
        ({"bass": {"tau": [1, 20]}}, 1, None),
        ({"bass": {"gamma": [0.5, 1]}}, 1, None),
        ({"bass": {"gamma": [0, 0.5]}}, 0, None),
        ({"augmix": {"jsd_weight": [0, 12]}}, 0, None),
        ({"autoaugment": {"contrast": [True, False]}}, True, None),
        ({"gaussian": {"sigma": {"low": 0.1, "high": 0.4}}}, 0.3, None),
        ({"gaussian": {"sigma": {"low": 0.1, "high": 0.4}}}, 0.39, ("high", {"low": 0.1, "high": 0.7})),
        (
            {"gaussian": {"sigma": {"low": 0.1, "high": 1, "log": True}}},
            0.11,
            ("low", {"low": 0.05, "high": 1, "log": True}),
        ),
    ],
)
def test_an_axis_widens_only_where_valid_values_lie_beyond(space, step, value, expected):
    own = load_spec(space | {"families": {"f": {"augment": [step]}}}, ["search.method=optuna"]).spaces["f"]
    assert widen(own, own.axes[0], value, side=32) == expected


def untested(simulated, *overrides, **options):
    """The baseline has 90% on clean images, and the pick 89%."""
    run = simulated(*QUICK, *overrides, keys={"families": CUTOUT}, final=False, **options)
    return with_results(run, {"baseline": (0.9, 0.5), "a": (0.89, 0.7)})


def with_status(status):
    """For `simulated`: every trial but the baseline's has it."""
    return lambda trial: "completed" if trial["family"] == "baseline" else status


def with_column(run, table, **columns):
    run[2][table] = run[2][table].assign(**columns)
    return run


def lagging(simulated):
    run = search(simulated, seeds=1)
    trial = {"trial_id": run[2]["summary"].query("family == 'a'")["trial_id"].item(), "class_name": "cat"}
    run[2]["classes"] = pd.DataFrame([trial | {"total": 100, "test_accuracy": 0.9}])
    run[2]["shifted_classes"] = pd.DataFrame([trial | {"set": "night", "total": 100, "accuracy": 0.5}])
    run[2]["shifted"] = pd.DataFrame([{"set": "night", "split": "test", "total": 100}])
    return run


def one_sided(simulated):
    run = with_column(untested(simulated), "gaussian", top_class_share=0.97)
    return with_column(run, "labels", label=run[2]["labels"]["label"].clip(upper=1))


def less_accurate_pick(simulated):
    families = CUTOUT | {"b": {"augment": [{"cutout": {"width": 8}}]}}
    run = simulated(keys={"families": families}, final=False)
    return with_results(run, {"baseline": (0.9, 0.5), "a": (0.9, 0.7), "b": (0.95, 0.72)})


FAR_OFF = "selection.min_clean_accuracy=99%"
NEAR = "selection.min_clean_accuracy=90%"
WORDS = {
    "trials_failed": (
        lambda simulated: untested(simulated, status=with_status("failed")),
        "Fix the cause, and run again. 1 trial failed. In a: failed in epoch 2",
    ),
    "family_diverged": (
        lambda simulated: untested(simulated, status=with_status("diverged")),
        "Every configuration of a diverged. Try a lower learning rate.",
    ),
    "lags_on_shifted_set": (
        lagging,
        "On night (100 images), accuracy falls from 90% to 50%. Add such images",
    ),
    "wrong_inputs": (
        lambda simulated: comparison(search(simulated, a=PLAIN | {"clean": 0.12}, seeds=1)),
        "a is hardly better than guessing (12.0% right). Check its `mean` and `std`",
    ),
    "train_whole_network": (lambda simulated: photographs(simulated, FAR_OFF), "Train the whole network."),
    "larger_images": (lambda simulated: photographs(simulated, FAR_OFF), "Or use larger images."),
    "recipe_falls_short": (
        lambda simulated: untested(simulated, FAR_OFF),
        "has 90.0%: 9.0 points below Z, which is 99.0%. No augmentation is likely to close that. Train for",
    ),
    "some_diverged": (
        lambda simulated: untested(simulated, FAR_OFF, status=with_status("diverged")),
        "Some trials diverged, so a lower learning rate may help too.",
    ),
    "accept_lower_z": (
        lambda simulated: untested(simulated, FAR_OFF),
        "Or, if 90% clean accuracy is enough, lower Z.",
    ),
    "just_below_z": (
        lambda simulated: untested(simulated, NEAR),
        "Nothing in a reached Z. The most accurate, a (W 4), has 89.0%: 1.0 points below Z",
    ),
    "train_longer": (lambda simulated: untested(simulated, NEAR), "Or train for longer"),
    "one_class": (one_sided, "answered one class for 90% of images or more. The classes are uneven"),
    "misled_by_relative": (less_accurate_pick, "relative robustness only rewards low clean accuracy"),
    "one_seed": (
        lambda simulated: untested(simulated, "search.confirm=false"),
        "One seed cannot tell a gain from luck.",
    ),
    "close_call": (lambda simulated: simulated(final=False), "The pick is close to a tie"),
    "undertrained": (
        lambda simulated: with_column(untested(simulated), "epochs", loss=0.8),
        "The baseline looks undertrained: its training loss ended at 0.80, where guessing gives 2.30",
    ),
    "milder_setting": (
        lambda simulated: with_widths(simulated, [8, 16], clean=[0.8, 0.81], gaussian=[0.5, 0.7]),
        "All of f is below Z. A lower W is milder.",
    ),
    "setting_between": (
        lambda simulated: with_widths(simulated, [8, 16], clean=[0.89, 0.879], gaussian=[0.5, 0.7]),
        "f (W 16) is more robust than its family's pick, but 0.1 points below Z. Try W 12",
    ),
    "setting_beyond": (
        lambda simulated: with_widths(simulated, [8, 16], clean=[0.9, 0.9], gaussian=[0.5, 0.7]),
        "The pick of f is at the high end of W. A better setting may lie beyond.",
    ),
}


@pytest.mark.parametrize("reason", typing.get_args(StepReason))
def test_each_step_says_what_was_found(simulated, reason):
    make, words = WORDS[reason]
    findings = judged(make(simulated))
    steps_of = audit_steps if reason == "wrong_inputs" else search_steps
    texts = {step.reason: step.text for step in steps_of(findings.run, findings.decision.model)}
    assert words in texts[reason]
