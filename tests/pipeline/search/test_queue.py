from raysearch.pipeline.search.queue import TrialQueue
from tests.support import complete, new_state

SIGMA = "families.noise.augment.0.patch_gaussian.sigma"


def drain(queue):
    return list(iter(queue.next, None))


def finish(state, queue, entries, **scores):
    for entry in entries:
        complete(state, entry.trial, **scores)
        queue.ended(entry)


def test_the_baseline_comes_first_and_nothing_recorded_or_shared_comes_again(tmp_path):
    state = new_state(
        tmp_path, overrides=["families.twin={augment: [patch_gaussian: {width: 6, sigma: 0.5}]}"]
    )
    complete(state, state.entries()[1].trial)
    queue = TrialQueue(state, parallel=4)
    assert [entry.trial for entry in drain(queue)] == [state.entries()[index].trial for index in (0, 2)]
    assert queue.is_finished


def test_confirming_seeds_wait_for_the_whole_first_round(tmp_path):
    state = new_state(tmp_path, overrides=["search.confirm={top: 1, seeds: 2}"])
    queue = TrialQueue(state, parallel=4)
    *early, last = drain(queue)
    finish(state, queue, early)
    assert (queue.next(), queue.is_finished) == (None, False)
    finish(state, queue, [last], noisy=80)
    confirming = {(entry.trial.config_id, entry.trial.seed) for entry in drain(queue)}
    assert confirming == {(early[0].trial.config_id, 1), (last.trial.config_id, 1)}
    assert queue.is_finished


def test_guided_search_keeps_to_its_budget_and_its_limit_in_flight(tmp_path):
    state = new_state(
        tmp_path,
        overrides=["search={method: optuna, trials: 3, confirm: false}", f"{SIGMA}={{low: 0.1, high: 1}}"],
    )
    queue = TrialQueue(state, parallel=2)
    first = drain(queue)
    assert [entry.family for entry in first] == ["baseline", "noise", "noise"]
    assert not queue.is_finished
    finish(state, queue, first)
    assert len({entry.trial.config_id for entry in first + drain(queue)}) == 4
    assert queue.is_finished
