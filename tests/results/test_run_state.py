import pytest

from raysearch.results.expected import expected_jobs
from raysearch.results.jobs import pending_jobs
from raysearch.results.unfinished import unfinished
from raysearch.store.records import TrialRecord
from raysearch.store.schemas import TableBuilder, search_schemas
from tests.support import complete, new_state

FINAL = "final={corruptions: {names: fog}, attacks: [{name: pgd, images: 30, shard: 20}], analyses: all}"


def trials(state):
    return [entry.trial for entry in state.entries()]


@pytest.mark.parametrize(
    ("status", "overrides", "is_done"),
    [
        ("failed", [], False),
        ("diverged", [], True),
        ("pruned", [], False),
        ("pruned", ["search.early_stopping=true"], True),
    ],
)
def test_which_records_end_a_trial(tmp_path, status, overrides, is_done):
    state = new_state(tmp_path, overrides=overrides)
    state.records.save_trial(TrialRecord.of(trials(state)[1], status=status))
    assert [state.is_done(trial) for trial in trials(state)] == [False, is_done, False]


def test_a_saved_record_is_seen_at_once_and_by_a_new_reader(tmp_path):
    state = new_state(tmp_path)
    assert state.picks().empty
    for trial, noisy in zip(trials(state), (40, 70, 60), strict=True):
        complete(state, trial, noisy=noisy)
    for reader in (state, new_state(tmp_path)):
        assert list(reader.picks()["label"]) == ["baseline", "W 3, σ 0.5"]
        assert reader.selection_scores(trials(state)[1])["relative_robustness"] == pytest.approx(-0.2)


def test_a_configuration_that_lacks_a_seed_is_not_eligible(tmp_path):
    state = new_state(tmp_path, overrides=["seeds=[0, 1]"])
    for trial in trials(state)[:-1]:
        complete(state, trial)
    assert [row["eligible"] for _, row in state.rows()] == [True] * 4 + [False]
    assert (unfinished(state).trials, unfinished(state).failed) == (1, 0)


@pytest.mark.parametrize(("split", "gaussian"), [("validation", 4), ("test", 0)])
def test_the_jobs_expected_before_a_search_are_those_pending_after_it(tmp_path, split, gaussian):
    state = new_state(tmp_path, overrides=[FINAL, "seeds=[0, 1]", f"selection.split={split}"])
    expected = [(job.evaluation, len(job.models)) for job in expected_jobs(state)]
    for trial in trials(state):
        complete(state, trial)
    assert [(job.evaluation, len(job.models)) for job in pending_jobs(state)] == expected
    kinds = {"gaussian": gaussian, "samples": 1, "damage": 1, "corruption": 5, "attack": 8, "analysis": 11}
    kinds["labels"] = len({split, "test"})
    assert unfinished(state).jobs == {kind: count for kind, count in kinds.items() if count}


def test_an_undeclared_column_is_an_error():
    with pytest.raises(KeyError, match="`epochs` declares no column los"):
        TableBuilder(search_schemas(), {}).add("epochs", trial_id="a", epoch=1, los=0.5)
