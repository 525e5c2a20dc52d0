"""The driver's side of the search, whichever executor runs it: it hands out tasks and records their ends."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from raysearch.passwords import without_passwords
from raysearch.pipeline.search.messages import Task, TaskResult, TrialTask, TrialUpdate
from raysearch.pipeline.search.pruner import Pruner
from raysearch.pipeline.search.queue import TrialQueue
from raysearch.pipeline.search.trackers import TrackedTrial, Tracker, trackers_for
from raysearch.results.progress import Progress, Watcher
from raysearch.results.run_state import FamilyTrial, RunState
from raysearch.store.lease import Running
from raysearch.store.records import (
    CHECKPOINT,
    Epoch,
    Records,
    StartRecord,
    TrialRecord,
    start_file,
    trial_file,
)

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
        self.state, self._watcher, self._running = state, watcher, running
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
        while (task := self._queue.next()) and not self._deadline.admits(task):
            self.state.manifest.left_out.append(task.task_id)
            self._queue.ended(task)
        return task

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
        if not (isinstance(task, TrialTask) and update.history):
            return True
        if stops := self._pruner.stops(FamilyTrial(task.family, task.trial), update.history):
            records.save_trial(TrialRecord.of(task.trial, status="pruned", epochs=update.history))
        return not stops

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
            self._errors.add(result.error)
            if len(self._errors) <= ERRORS_SHOWN:
                self._watcher.warn(f"A trial failed: {result.error}")
            if state.evaluated_model(task.trial) is None:  # Otherwise its record and its scores stay.
                state.records.save_trial(TrialRecord.of(task.trial, status="failed", error=result.error))
        if self._deadline:
            self._deadline.ended(task)
        self.trackers.ended(task)

    def show_progress(self) -> None:
        """Progress costs more as the search grows, so it gets at most a fiftieth of the driver's time."""
        if time.monotonic() < self._next_progress:
            return
        started = time.process_time()
        self._watcher.search(progress := Progress.of(self.state, self._running))
        for trial in progress.running:
            if trial.silent_seconds and trial.trial_id not in self._silent:
                self._silent.add(trial.trial_id)
                self._watcher.warn(trial.silence_warning())
        self._next_progress = time.monotonic() + max(1.0, 50 * (time.process_time() - started))


def record_scores(records: Records, result: TaskResult) -> None:
    """Save what a task measured. Raises its fatal error, if it met one."""
    for key, score in result.scores:
        records.save_score(key, score)
    if result.fatal_error:
        raise result.fatal_error


class Trackers:
    """Passes each task's figures on to the trackers. One that fails is dropped, with a warning."""

    def __init__(self, state: RunState, watcher: Watcher) -> None:
        self._state, self._watcher = state, watcher
        self._trackers = trackers_for(state.spec, state.folder)
        self._logged: dict[str, int] = {}
        """The last epoch that they were given, of each task that is running."""

    def add(self, tracker: Tracker) -> None:
        self._trackers.append(tracker)

    def epochs(self, task: Task, epochs: list[Epoch]) -> None:
        """`epochs` are all of the task's so far."""
        for epoch in epochs[self._logged.get(task.task_id, 0) :]:
            self._logged[task.task_id] = epoch.epoch
            figures = epoch.model_dump(include={"loss", "lr", "validation_accuracy"}, exclude_none=True)
            self._tell(lambda tracker: tracker.log(self.describe(task), epoch.epoch, figures))  # noqa: B023

    def ended(self, task: Task) -> None:
        state, scores = self._state, dict[str, float]()
        if isinstance(task, TrialTask):
            record = state.record(task.trial)
            self.epochs(task, record.epochs if record else [])
            scores = {
                name: own for name, own in (state.selection_scores(task.trial) or {}).items() if own == own
            }
            status = record.status if record else "failed"
        else:
            status = "completed" if state.starts.is_done(task.start) else "failed"
        step = self._logged.pop(task.task_id, 0)
        self._tell(lambda tracker: tracker.end(self.describe(task), step, scores, status))

    def close(self) -> None:
        self._tell(lambda tracker: tracker.close())

    def describe(self, task: Task) -> TrackedTrial:
        if not isinstance(task, TrialTask):
            return TrackedTrial(
                task.task_id, "shared start", f"{task.start.step} steps", task.start.plain.seed, {}
            )
        trial, spec = task.trial, self._state.spec
        settings = {name: value for name, value in trial.configuration.settings.items() if value is not None}
        return TrackedTrial(task.task_id, task.family, spec.label(trial.configuration), trial.seed, settings)

    def _tell(self, call: Callable[[Tracker], None]) -> None:
        for tracker in list(self._trackers):
            try:
                call(tracker)
            except Exception as error:
                self._trackers.remove(tracker)
                self._watcher.warn(failure(tracker.name, error))


def failure(name: str, error: Exception) -> str:
    cause = " ".join(without_passwords(str(error)).split())[:300]
    return (
        f"{name} failed, and gets nothing more from this run, which goes on. {type(error).__name__}: {cause}"
    )
