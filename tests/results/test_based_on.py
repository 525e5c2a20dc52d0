"""Families that start from another's pick, and models over the latency budget. Nothing is trained."""

import jsonschema
import pytest

from raysearch import InputError
from raysearch.pipeline.search.queue import TrialQueue
from raysearch.results.run_state import RunState
from raysearch.spec import load_spec
from raysearch.spec.schema import spec_schema
from raysearch.store.manifest import Profile
from raysearch.store.records import TrialRecord
from tests.support import TINY, complete, new_state

NOISE = {"based_on": "nets", "augment": [{"gaussian": {"sigma": [0.1, 0.2]}}]}
SPEC = TINY | {
    "families": {"nets": {"model": ["wrn-10-1", "wrn-10-2"], "train": {"epochs": 2}}, "noise": NOISE}
}
ROBUSTNESS = {"small": 10, "wrn-10-1": 20, "wrn-10-2": 30, "wrn-10-3": 40}


def search(state):
    """Run the queue to its end. Returns the family and the model of each task."""
    queue, done = TrialQueue(state, parallel=2), []
    while task := queue.next():
        model = str(task.trial.configuration.model)
        complete(state, task.trial, noisy=ROBUSTNESS[model])
        queue.ended(task)
        done.append((task.family, model))
    assert queue.is_finished
    return done


def timed(state, **milliseconds):
    for example in state.spec.examples:
        latency = milliseconds.get(str(example.model).replace("-", "_"), 1)
        profile = Profile(input_size=8, parameters=1, latency_ms=latency, processor="")
        state.manifest.profiles[state.manifest.profile_key(example)] = profile
    return RunState(state.spec, state.manifest, state.folder)


def test_a_family_waits_for_its_base_and_takes_the_picks_model_and_recipe(tmp_path):
    state = new_state(tmp_path, SPEC)
    assert state.families["noise"].is_waiting and state.families["noise"].unproposed == 2
    assert search(state)[3:] == [("noise", "wrn-10-2")] * 2
    assert {trial.configuration.train.epochs for family, trial in state.entries() if family == "noise"} == {2}
    assert search(new_state(tmp_path, SPEC)) == []


def test_nothing_is_built_on_a_base_while_one_of_its_trials_runs(tmp_path):
    queue = TrialQueue(state := new_state(tmp_path, SPEC), parallel=4)
    *ended, _ = [queue.next() for _ in range(3)]
    for task in ended:
        complete(state, task.trial)
        queue.ended(task)
    assert queue.next() is None and not queue.is_finished


def test_a_wider_base_trains_only_what_is_new(tmp_path):
    search(new_state(tmp_path, SPEC))
    wider = ["families.nets.model=[wrn-10-1, wrn-10-2, wrn-10-3]"]
    assert search(new_state(tmp_path, SPEC, wider)) == [("nets", "wrn-10-3"), *[("noise", "wrn-10-3")] * 2]
    more = [*wider, "families.noise.augment.0.gaussian.sigma=[0.1, 0.2, 0.3]"]
    assert search(new_state(tmp_path, SPEC, more)) == [("noise", "wrn-10-3")]


def test_a_failed_trial_of_the_base_is_tried_again_before_anything_is_built_on_it(tmp_path):
    state = new_state(tmp_path, SPEC)
    *others, (_, best) = state.entries()
    for _, trial in others:
        complete(state, trial, noisy=15)
    state.records.save_trial(TrialRecord.of(best, status="failed", error="lost"))
    assert search(new_state(tmp_path, SPEC)) == [("nets", "wrn-10-2"), *[("noise", "wrn-10-2")] * 2]


def test_a_chain_of_bases_and_guided_search(tmp_path):
    last = {"based_on": "noise", "augment": [{"cutout": {"width": {"low": 1, "high": 6}}}]}
    spec = SPEC | {"families": SPEC["families"] | {"last": last}}
    guided = ["search.method=optuna", "search.trials=3"]
    assert search(new_state(tmp_path, spec, guided))[5:] == [("last", "wrn-10-2")] * 3
    assert search(new_state(tmp_path, spec, guided)) == []


@pytest.mark.parametrize("method", ["grid", "optuna"])
def test_a_model_over_the_budget_is_not_trained_and_the_best_of_the_rest_is_built_on(tmp_path, method):
    overrides = ["families.nets.model=[wrn-10-1, wrn-10-2, wrn-10-3]", "selection.max_latency=0.02s"]
    overrides += [f"search.method={method}", "search.trials=2"]
    state = timed(new_state(tmp_path, SPEC, overrides), wrn_10_2=20, wrn_10_3=21)
    done = search(state)
    assert sorted(done[1:3]) == [("nets", "wrn-10-1"), ("nets", "wrn-10-2")]
    assert done[3:] == [("noise", "wrn-10-2")] * 2
    assert [str(slow.model) for family in state.families.values() for slow in family.too_slow.values()] == [
        "wrn-10-3"
    ]


def test_a_tighter_budget_keeps_the_slow_trials_but_does_not_pick_them(tmp_path):
    search(new_state(tmp_path, SPEC))
    state = timed(new_state(tmp_path, SPEC, ["selection.max_latency=5ms"]), wrn_10_2=9)
    assert search(state) == [("noise", "wrn-10-1")] * 2
    eligible = {
        row["label"].partition(",")[0]: row["eligible"]
        for (family, _), row in state.rows()
        if family == "nets"
    }
    assert eligible == {"wrn-10-1": True, "wrn-10-2": False}


def test_a_base_with_no_model_in_the_budget_leaves_nothing_to_do(tmp_path):
    state = timed(new_state(tmp_path, SPEC, ["selection.max_latency=5ms"]), wrn_10_1=9, wrn_10_2=9)
    assert search(state) == [("baseline", "small")]
    assert not state.families["noise"].is_waiting and not state.families["noise"].unproposed


def test_input_sizes_and_names_multiply_a_model():
    models = [
        {"timm": ["resnet18", "resnet34"], "input_size": [16, "auto"], "mean": [0.5], "std": [0.5]},
        "small",
    ]
    document = TINY | {"families": {"nets": {"model": models}, "noise": NOISE}}
    jsonschema.validate(document, spec_schema())
    space = load_spec(document).spaces["nets"]
    found = [(str(each.model), each.model.input_size) for each in map(space.at, space.points())]
    assert found == [
        *((name, size) for name in ("resnet18", "resnet34") for size in (16, "auto")),
        ("small", None),
    ]


def test_what_a_frozen_backbone_ignores_is_not_in_its_id(tmp_path):
    def baseline(*overrides):
        return new_state(tmp_path, TINY, ["train.freeze=backbone", *overrides]).entries()[0].trial

    assert baseline("train.lr=1", "train.epochs=9", "train.views=3").trial_id == baseline().trial_id
    assert baseline("train.label_smoothing=0.1").trial_id != baseline().trial_id
    assert baseline().configuration.settings["train_lr"] is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("families.noise.based_on=noise", "before this one: baseline, nets"),
        ("families.nets.based_on=noise", "comes before this one"),
        ("selection.max_latency=20", "with its unit, such as 20ms"),
        ("selection.max_latency=0ms", "above 0"),
        ("families.nets.model={name: small, input_size: {low: 8, high: 64}}", "no range"),
        ("families.nets.model={name: small, input_size: 4}", "should be auto, or from 8"),
        ("families.nets.train={freeze: backbone, lr: [0.1, 0.2]}", "does nothing with a frozen backbone"),
        ("families.nets.train={freeze: backbone, adversarial: {}}", "set `train.freeze: none`"),
        ("final.corruptions={source: official, spread: true}", "only generated corruptions can be spread"),
    ],
)
def test_what_cannot_work_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        load_spec(SPEC, [override])


@pytest.mark.parametrize(("winner", "is_tested"), [("noise", False), ("second", True)])
def test_the_base_of_the_overall_pick_reaches_the_final_stage(tmp_path, winner, is_tested):
    state = new_state(tmp_path, SPEC | {"families": SPEC["families"] | {"second": NOISE | {"rank": 2}}})
    queue = TrialQueue(state, parallel=2)
    while task := queue.next():
        robustness = ROBUSTNESS[str(task.trial.configuration.model)]
        complete(state, task.trial, noisy=60 if task.family == winner else robustness)
        queue.ended(task)

    bases = [model for model in state.finalists() if model.columns["family"] == "nets"]
    assert ("wrn-10-1" in [str(model.evaluated.configuration.model) for model in bases]) == is_tested
