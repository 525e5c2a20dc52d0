"""A round of search, added in one file: the overall pick is trained again for twice as long."""

import pytest

import raysearch
from raysearch.pipeline.search.queue import TrialQueue
from raysearch.results import rounds
from raysearch.results.run_state import RunState
from raysearch.selection.rule import select_so_far
from raysearch.spec import Configuration
from raysearch.store.folder import Folder
from tests.support import TINY, complete, new_state


def longer(search):
    state = search.state

    def overall_pick(trials):
        picks = select_so_far(trials, state.spec.selection).query("overall")
        return list(zip(picks["family"], picks["config_id"], strict=True))

    chosen = []
    for family, config_id in search.choose("longer", overall_pick):
        pick = state.configurations[config_id]
        train = pick.train.model_copy(update={"epochs": 2 * pick.train.epochs})
        configuration = Configuration(model=pick.model, augment=pick.augment, train=train)
        chosen.append((family, state.configurations.add(configuration)))
    return search.trials_of(chosen)


@pytest.fixture(autouse=True)
def with_the_round():
    rounds.ROUNDS.insert(rounds.ROUNDS.index(rounds.confirmation), longer)
    yield
    rounds.ROUNDS.remove(longer)


def search(state):
    """Run the queue on made-up scores, under which noise and epochs help. Returns each trial that it gave."""
    queue = TrialQueue(state, parallel=2)
    trained = []
    while task := queue.next():
        epochs = task.trial.configuration.train.epochs
        complete(state, task.trial, noisy=40 + epochs + 10 * (task.family == "noise"))
        queue.ended(task)
        trained.append((task.family, epochs, task.trial.seed))
    assert queue.is_finished
    return trained


def test_it_waits_for_the_rounds_before_it_and_later_rounds_wait_for_it(tmp_path):
    state = new_state(tmp_path, overrides=["search.confirm=pick"])
    assert search(state) == [
        ("baseline", 3, 0),
        ("noise", 3, 0),
        ("noise", 3, 0),
        ("noise", 6, 0),
        ("baseline", 3, 1),
        ("baseline", 3, 2),
        ("noise", 6, 1),
        ("noise", 6, 2),
    ]
    assert search(new_state(tmp_path, overrides=["search.confirm=pick"])) == []


@pytest.mark.slow
def test_a_real_run_trains_its_trials_and_records_its_choice(tmp_path):
    results = raysearch.run(TINY, out=tmp_path, in_process=True)

    assert results.trials["train_epochs"].tolist() == [3, 3, 3, 6]
    assert not results.unfinished
    ((family, config_id),) = RunState.open(Folder(tmp_path)).manifest.decisions["longer"].chosen
    assert family == results.trials["family"].iloc[-1]
    assert config_id in set(results.trials["config_id"].iloc[:3])
