"""The driver's side of the search, whichever executor runs it: it hands out tasks and records their ends."""

import time
from typing import TYPE_CHECKING

from raysearch.pipeline.search.messages import Task, TaskResult, TrialTask, TrialUpdate
from raysearch.pipeline.search.pruner import Pruner
from raysearch.pipeline.search.queue import TrialQueue
from raysearch.pipeline.search.tracking import Trackers
from raysearch.results.families import FamilyTrial
from raysearch.results.progress import Progress, Watcher
from raysearch.results.run_state import RunState
from raysearch.store.layout import CHECKPOINT, start_file, trial_file
from raysearch.store.lease import Running
from raysearch.store.record_store import Records
from raysearch.store.records import StartRecord, TrialRecord

if TYPE_CHECKING:
    from raysearch.pipeline.search.deadline import Deadline

ERRORS_SHOWN = 3
"""Different errors to warn of as they happen. The end of the run lists them all."""


class Coordinator:
    """Hands an executor its next task, and saves what each task reports."""

    def __init__(
        self,
        state: RunState,
        watcher: Watcher,
        running: Running,
        slots: int,
        deadline: "Deadline | None" = None,
    ) -> None:
        """`running` is kept up to date for the lease. `slots` is how many tasks can run at once."""
        self.state = state
        self._watcher = watcher
        self._running = running
        self.trackers = Trackers(state, watcher)
        self._pruner = Pruner(state)
        parallel = min(state.spec.search.parallel, slots)
        self._queue = TrialQueue(state, parallel, self._pruner.rungs, takes_turns=deadline is not None)
        self._slots = slots
        self._deadline = deadline
        self._next_progress = 0.0
        self._silent: set[str] = set()
        self._errors: set[str] = set()

    def next_task(self) -> Task | None:
        """None if nothing can start before another task ends."""
        if self._deadline is None:
            return self._queue.next()
        if self._deadline.trials_running >= self._slots:  # It decides when a slot is free, and no sooner.
            return None
        while task := self._queue.next():
            if self._deadline.admits(task):
                return task
            self.state.manifest.left_out.append(task.task_id)
            self._queue.ended(task)
        return None

    @property
    def is_finished(self) -> bool:
        """Whether `next_task` will never give another."""
        return self._queue.is_finished

    @property
    def is_idle(self) -> bool:
        return not self._running

    def started(self, task: Task) -> None:
        self._running[task.task_id] = (0, 0.0, time.time())

    def updated(self, task: Task, update: TrialUpdate) -> bool:
        """Returns whether the task should go on."""
        records = self.state.records
        self._running[task.task_id] = (update.epoch, update.seconds_per_epoch, time.time())
        if update.epochs:
            records.save_epochs_so_far(task.task_id, update.epochs)
            self.trackers.epochs(task, update.epochs)
        if isinstance(update.record, StartRecord):
            records.save_start(update.record)
        elif update.record:
            records.save_trial(update.record)
            self.state.folder.delete(trial_file(task.task_id, CHECKPOINT))
        if not isinstance(task, TrialTask) or not update.history:  # It is not at a rung.
            return True
        if self._pruner.stops(FamilyTrial(task.family, task.trial), update.history):
            records.save_trial(TrialRecord.of(task.trial, status="pruned", epochs=update.history))
            return False
        return True

    def lost(self, task: Task) -> None:
        """Its worker is gone, and the executor will start it again."""
        self._running.pop(task.task_id, None)
        self._watcher.note(f"Trial {task.task_id} lost its worker, and will resume from its checkpoint.")

    def ended(self, task: Task, result: TaskResult) -> None:
        state = self.state
        self._running.pop(task.task_id, None)
        self._queue.ended(task)
        state.records.discard_epochs_so_far(task.task_id)
        for name in result.damaged:
            self._watcher.warn(f"{state.folder}/{name} was damaged, so its steps were trained again.")
            if task.after and name == start_file(task.after.start_id, CHECKPOINT):
                state.folder.delete(name)  # The next run that needs this start then trains it.
        record_scores(state.records, result)
        if result.error and isinstance(task, TrialTask):
            self._record_failure(task, result.error)
        if self._deadline:
            self._deadline.ended(task)
        self.trackers.ended(task)

    def _record_failure(self, task: TrialTask, error: str) -> None:
        self._errors.add(error)
        if len(self._errors) <= ERRORS_SHOWN:
            self._watcher.warn(f"A trial failed: {error}")
        if self.state.evaluated_model(task.trial) is None:  # Otherwise its record and its scores stay.
            self.state.records.save_trial(TrialRecord.of(task.trial, status="failed", error=error))

    def show_progress(self) -> None:
        """Progress costs more as the search grows, so it gets at most a fiftieth of the driver's time."""
        if time.monotonic() < self._next_progress:
            return
        started = time.process_time()
        progress = Progress.of(self.state, self._running)
        self._watcher.search(progress)
        for trial in progress.running:
            if trial.silent_seconds and trial.trial_id not in self._silent:
                self._silent.add(trial.trial_id)
                self._watcher.warn(trial.silence_warning())
        seconds = time.process_time() - started
        self._next_progress = time.monotonic() + max(1.0, 50 * seconds)


def record_scores(records: Records, result: TaskResult) -> None:
    """Save what a task measured. Raises its fatal error, if it met one."""
    for key, score in result.scores:
        records.save_score(key, score)
    if result.fatal_error:
        raise result.fatal_error
