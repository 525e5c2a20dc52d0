"""Asynchronous successive halving (ASHA; Li et al., 2020), within each family.

Ray's own scheduler ranks all families together, would stop the baseline, and forgets its rungs on resuming.
"""

from collections import defaultdict

import numpy as np

from raysearch.results.families import FamilyTrial
from raysearch.results.run_state import RunState
from raysearch.spec import BASELINE
from raysearch.store.records import Epoch


class Pruner:
    """Decides at each rung whether a trial stops early."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._rungs: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
        """By family and epoch: each trial's accuracy there."""
        for entry in state.first_round():
            if record := state.record(entry.trial):
                self._enter(entry, record.epochs)

    def rungs(self, entry: FamilyTrial) -> tuple[int, ...]:
        """The epochs after which this trial may stop. The baseline and confirming seeds never do."""
        spec = self._state.spec
        settings = spec.search.early_stopping
        if settings is None or entry.family == BASELINE or entry.trial.seed not in spec.seeds:
            return ()
        if self._state.evaluated_model(entry.trial):  # It completed once, and only its weights are gone.
            return ()
        epochs = entry.trial.configuration.train.epochs
        ladder = (settings.grace_epochs * settings.reduction**step for step in range(epochs.bit_length()))
        starts = self._state.starts
        shared = starts.epochs(starts.of(entry.trial))  # Up to here, the trials are all alike.
        return tuple(epoch for epoch in ladder if shared < epoch < epochs)

    def stops(self, entry: FamilyTrial, history: list[Epoch]) -> bool:
        """Whether the trial falls short of the best 1/reduction of those that reached this rung before it."""
        settings = self._state.spec.search.early_stopping
        latest = history[-1]
        rung = self._rungs[entry.family, latest.epoch]
        others = [accuracy for trial_id, accuracy in rung.items() if trial_id != entry.trial.trial_id]
        self._enter(entry, history)
        if settings is None or latest.accuracy is None or not others:
            return False
        return bool(latest.accuracy < np.quantile(others, 1 - 1 / settings.reduction))

    def _enter(self, entry: FamilyTrial, history: list[Epoch]) -> None:
        for epoch in history:
            if epoch.accuracy is not None:
                self._rungs[entry.family, epoch.epoch][entry.trial.trial_id] = epoch.accuracy
