"""A correction changes the ids that it affects and no others, and a saved run keeps its own."""

import re

import pytest

import raysearch
from raysearch.spec.revisions import CORRECTIONS
from tests.support import TINY, new_state, stamps

SPACE = TINY | {
    "families": {
        "noise": {"augment": [{"gaussian": {"sigma": 0.1}}]},
        "either": {"augment": [{"one_of": [{"cutout": {"width": 2}}, {"gaussian": {"sigma": 0.1}}]}]},
        "trades": {"train": {"adversarial": {"objective": "trades", "steps": 1}}},
    },
    "final": {
        "corruptions": {"names": ["fog", "snow"]},
        "attacks": [{"name": "pgd", "steps": 1}, {"name": "cw", "steps": 1}],
    },
}


def ids(folder):
    state = new_state(folder, SPACE)
    scores = {(str(each), part.evaluation_id) for each in state.plan.for_final_stage for part in each.parts}
    return scores | {(family, trial.trial_id) for family, trial in state.entries()}


@pytest.mark.parametrize(
    ("method", "changed"),
    [
        ("training", {"baseline", "noise", "either", "trades"}),
        ("step gaussian", {"noise", "either"}),
        ("step cutout", {"either"}),
        ("step bass", set()),
        ("objective trades", {"trades"}),
        ("evaluation gaussian", {"gaussian"}),
        ("attack cw", {"attack cw"}),
        ("corruption fog", {"damage 3", *(f"corruption fog {severity}" for severity in range(1, 6))}),
    ],
)
def test_a_correction_changes_only_its_own_ids(tmp_path, monkeypatch, method, changed):
    before = ids(tmp_path)
    monkeypatch.setitem(CORRECTIONS, method, ["It was wrong."])
    assert {name for name, _ in ids(tmp_path) - before} == changed


@pytest.mark.slow
def test_run_says_what_it_does_again_and_evaluate_keeps_the_trials(tmp_path, monkeypatch, caplog, cli):
    first = raysearch.run(TINY, out=tmp_path, in_process=True).trials
    monkeypatch.setitem(CORRECTIONS, "step patch_gaussian", ["Its patch was off centre."])
    before = stamps(tmp_path, "trials/*/record.json")
    assert cli("evaluate", tmp_path, "--in-process").returncode == 0
    assert list(raysearch.load(tmp_path).trials["trial_id"]) == list(first["trial_id"])

    again = raysearch.run(TINY, out=tmp_path, in_process=True).trials
    assert re.search("`step patch_gaussian` .*corrected", caplog.text)
    assert "trials (2)" in caplog.text and "Its patch was off centre." in caplog.text
    assert list(again["trial_id"] == first["trial_id"]) == [True, False, False]
    assert before.items() < stamps(tmp_path, "trials/*/record.json").items()

    monkeypatch.setitem(CORRECTIONS, "evaluation gaussian", ["Its noise was too weak."])
    refused = cli("evaluate", tmp_path, "--in-process")
    assert (refused.returncode, "must be scored again" in refused.stderr) == (2, True)
    assert len(raysearch.load(tmp_path).trials) == 3
