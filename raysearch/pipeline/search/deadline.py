"""Which trials still fit in the user's minutes, now that the machine has shown its real speed."""

import time
from dataclasses import dataclass

from raysearch.pipeline.estimate import WORKER_SECONDS, Estimator
from raysearch.pipeline.search.messages import Task, TrialTask
from raysearch.pipeline.stopwatch import Stopwatch
from raysearch.results.expected import jobs_after
from raysearch.results.families import FamilyTrial
from raysearch.results.run_state import RunState
from raysearch.spec import BASELINE

TRUSTED_SECONDS = 30.0
"""The estimates count as this much work that took as long as expected, so that one short trial that was
slow to start does not decide."""


@dataclass(frozen=True)
class _Running:
    entry: FamilyTrial
    started: float
    expected_seconds: float


class Deadline:
    """Admits a trial only if it and the final stage can end in time."""

    def __init__(self, ends: float, state: RunState, stopwatch: Stopwatch) -> None:
        """`ends` is on the clock of `time.monotonic`."""
        self._ends = ends
        self._state = state
        self._stopwatch = stopwatch
        self._estimator = Estimator(state, stopwatch)
        self._running: dict[str, _Running] = {}
        self._new_workers = 0 if stopwatch.in_process else stopwatch.workers
        self._expected_seconds = TRUSTED_SECONDS
        self._taken_seconds = TRUSTED_SECONDS

    @property
    def trials_running(self) -> int:
        return len(self._running)

    def admits(self, task: Task) -> bool:
        """If it does, the task is taken to start now."""
        if not isinstance(task, TrialTask):
            return True
        entry = FamilyTrial(task.family, task.trial)
        expected = self._estimator.trial_seconds(task.trial)
        if self._running:
            expected *= self._stopwatch.crowding()
        if self._new_workers:
            expected += WORKER_SECONDS
        candidate = _Running(entry, time.monotonic(), expected)
        is_admitted = self._is_needed(entry) or self._run_ends(candidate) <= self._ends
        self._stopwatch.rest()
        if is_admitted:
            self._running[task.task_id] = candidate
            self._new_workers = max(self._new_workers - 1, 0)
        return is_admitted

    def ended(self, task: Task) -> None:
        running = self._running.pop(task.task_id, None)
        if running and self._state.has_weights(running.entry.trial):  # One that failed says nothing of speed.
            self._expected_seconds += running.expected_seconds
            self._taken_seconds += time.monotonic() - running.started

    def _run_ends(self, candidate: _Running) -> float:
        """When the report would be written, if this trial were the last to start."""
        slowdown = self._taken_seconds / self._expected_seconds
        trials = [*self._running.values(), candidate]
        search_ends = max(trial.started + slowdown * trial.expected_seconds for trial in trials)
        jobs = jobs_after(self._state, [trial.entry for trial in trials], self._stopwatch.forward)
        return search_ends + slowdown * self._estimator.final_seconds(jobs)

    def _is_needed(self, entry: FamilyTrial) -> bool:
        """Whether it is trained already, or other work waits for it: Z, a `based_on` family, or Optuna."""
        state = self._state
        trial = entry.trial
        if state.has_weights(trial):
            return True
        if trial.seed not in state.spec.seeds:
            return False
        awaited = {BASELINE, state.spec.selection.min_clean_accuracy.anchor}
        awaited |= {family.base for family in state.families.values() if family.base}
        for family in state.families.values():
            if trial.config_id in family.points and (family.name in awaited or family.is_guided):
                return True
        return False
