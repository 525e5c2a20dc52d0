"""The driver's side of the search, whichever executor runs it: it hands out tasks and records their ends."""

import time

from raysearch.search.pruner import Pruner
from raysearch.search.queue import TrialQueue
from raysearch.search.tasks import TaskResult, TrialTask, TrialUpdate
from raysearch.state import Progress, RunState, Watcher
from raysearch.state.run_state import FamilyTrial
from raysearch.store.lease import Running
from raysearch.store.records import CHECKPOINT, Records, TrialRecord, trial_file


class Coordinator:
    def __init__(self, state: RunState, watcher: Watcher, running: Running, slots: int) -> None:
        """`running` is kept up to date for the lease. `slots` is how many tasks can run at once."""
        self.state, self._watcher, self._running = state, watcher, running
        self._queue = TrialQueue(state, min(state.spec.search.parallel, slots))
        self._pruner = Pruner(state)
        self._next_progress = 0.0

    def next_task(self) -> TrialTask | None:
        """None if nothing can start before another task ends."""
        entry = self._queue.next()
        return entry and TrialTask(entry.family, entry.trial, self._pruner.rungs(entry))

    @property
    def is_finished(self) -> bool:
        """Whether `next_task` will never give another."""
        return self._queue.is_finished

    @property
    def is_idle(self) -> bool:
        return not self._running

    def started(self, task: TrialTask) -> None:
        self._running[task.task_id] = (0, 0.0)

    def updated(self, task: TrialTask, update: TrialUpdate) -> bool:
        """Returns whether the task should go on."""
        self._running[task.task_id] = (update.epoch, update.seconds_per_epoch)
        if update.record:
            self.state.records.save_trial(update.record)
            self.state.folder.delete(trial_file(task.task_id, CHECKPOINT))
        if update.history and self._pruner.stops(FamilyTrial(task.family, task.trial), update.history):
            self.state.records.save_trial(TrialRecord.of(task.trial, status="pruned", epochs=update.history))
            return False
        return True

    def lost(self, task: TrialTask) -> None:
        """Its worker is gone, and the executor will start it again."""
        self._running.pop(task.task_id, None)
        self._watcher.note(f"Trial {task.task_id} lost its worker, and will resume from its checkpoint.")

    def ended(self, task: TrialTask, result: TaskResult) -> None:
        state, trial = self.state, task.trial
        self._running.pop(task.task_id, None)
        self._queue.ended(trial)
        for name in result.damaged:
            self._watcher.warn(f"{state.folder}/{name} was damaged, so its trial started over.")
        record_scores(state.records, result)
        if result.error:
            label = trial.configuration.label(state.spec.train)
            self._watcher.warn(f"Trial {trial.trial_id} ({label}): {result.error}")
            if state.subject(trial) is None:  # Otherwise only the scoring failed, and the weights stay.
                state.records.save_trial(TrialRecord.of(trial, status="failed", error=result.error))

    def show_progress(self) -> None:
        """Progress costs more as the search grows, so it gets at most a fiftieth of the driver's time."""
        if time.monotonic() >= self._next_progress:
            started = time.process_time()
            self._watcher.search(Progress.of(self.state, self._running))
            self._next_progress = time.monotonic() + max(1.0, 50 * (time.process_time() - started))


def record_scores(records: Records, result: TaskResult) -> None:
    """Save what a task measured. Raises its storage error, if it met one."""
    for key, score in result.scores:
        records.save_score(key, score)
    if result.storage_error:
        raise result.storage_error
