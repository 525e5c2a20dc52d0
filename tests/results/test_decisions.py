"""What a round chose is recorded, and stands until the scores or the settings behind it change."""

import pytest

from raysearch.results import rounds
from raysearch.results.run_state import RunState
from raysearch.spec import load_spec
from raysearch.store.run import write_run
from tests.support import TINY, complete, new_state

PICK = ["search.confirm=pick"]


@pytest.fixture
def state(tmp_path):
    """The first round has ended, and its second trial is the overall pick."""
    state = new_state(tmp_path, overrides=PICK)
    for entry, noisy in zip(state.entries(), (40, 70, 60), strict=True):
        complete(state, entry.trial, noisy=noisy)
    state.update()
    return state


def choices(state, *positions):
    entries = state.first_round()
    return [(entries[position].family, entries[position].trial.config_id) for position in positions]


def test_a_saved_run_keeps_its_choice_under_another_rule(state, monkeypatch):
    write_run(state.folder, state.spec, state.manifest)
    monkeypatch.setattr(rounds, "worth_repeating", lambda *_: [])

    reopened = RunState.open(state.folder)
    assert reopened.manifest.decisions["repeats"].chosen == choices(state, 0, 1)
    assert reopened.entries() == state.entries()
    assert len(state.entries()) == 7


def test_other_scores_make_it_choose_again(state):
    complete(state, state.first_round()[2].trial, noisy=80)
    again = RunState(state.spec, state.manifest, state.folder)
    assert again.manifest.decisions["repeats"].chosen == choices(state, 0, 2)


def test_another_z_makes_it_choose_again(state):
    stricter = load_spec(TINY, [*PICK, "selection.min_clean_accuracy=100%"])
    assert RunState(stricter, state.manifest, state.folder).manifest.decisions["repeats"].chosen == []
