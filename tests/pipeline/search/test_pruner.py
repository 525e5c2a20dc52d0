from raysearch.pipeline.search.pruner import Pruner
from raysearch.store.records import Epoch, TrialRecord
from tests.support import new_state

OVERRIDES = [
    "train.epochs=16",
    "search.early_stopping={grace_epochs: 2}",
    "families.noise.augment.0.patch_gaussian.width=[1, 2, 3]",
    "families.other={augment: [cutout: {width: 2}]}",
]


def at_rung(accuracy):
    return [Epoch(epoch=2, loss=1, lr=0.1, seconds=1, accuracy=accuracy)]


def test_rungs_double_and_spare_the_baseline_and_confirming_seeds(tmp_path):
    state = new_state(tmp_path, overrides=OVERRIDES)
    baseline, first, *_ = state.entries()
    confirming = first._replace(trial=first.trial.with_seed(1))
    assert [Pruner(state).rungs(entry) for entry in (first, baseline, confirming)] == [(2, 4, 8), (), ()]


def test_a_trial_stops_below_the_median_of_its_own_family(tmp_path):
    state = new_state(tmp_path, overrides=OVERRIDES)
    pruner, accuracies = Pruner(state), (0.6, 0.8, 0.69, 0.1)
    stops = [pruner.stops(e, at_rung(a)) for e, a in zip(state.entries()[1:], accuracies, strict=True)]
    assert stops == [False, False, True, False]


def test_a_resumed_search_remembers_its_rungs_and_no_trial_is_its_own_rival(tmp_path):
    state = new_state(tmp_path, overrides=OVERRIDES)
    _, first, second, *_ = state.entries()
    state.records.save_trial(TrialRecord.of(first.trial, status="pruned", epochs=at_rung(0.9)))
    assert not Pruner(state).stops(first, at_rung(0.5))
    assert Pruner(state).stops(second, at_rung(0.5))
