"""Finished trials that no round wants any longer, and that the tables still show."""

from typing import TYPE_CHECKING

from raysearch.results.families import FamilyTrial

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState


def set_aside_trials(state: "RunState") -> list[FamilyTrial]:
    """Those that are now too slow, or were built on a former pick."""
    entries = []
    for family in state.families.values():
        for config_id in filter(family.rules_out, family.set_aside):
            trials = state.configurations.trials(config_id)
            entries += [FamilyTrial(family.name, trial) for trial in trials if state.is_done(trial)]
    return entries


def former_repeats(state: "RunState", entries: list[FamilyTrial]) -> list[FamilyTrial]:
    """The repeats that tested any of these while it was the overall pick."""
    if state.spec.search.confirm != "pick":
        return []
    seeds = state.spec.most_further_seeds
    found = []
    for family, trial in entries:
        for repeat in map(trial.with_seed, seeds):
            if state.has_weights(repeat) and state.is_done(repeat) and state.was_tested(repeat):
                found.append(FamilyTrial(family, repeat))
    return found
