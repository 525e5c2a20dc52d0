"""What the trackers are told of each task."""

import math
from collections.abc import Callable

from raysearch.passwords import without_passwords
from raysearch.pipeline.search.messages import StartTask, Task
from raysearch.pipeline.search.trackers import TrackedTrial, Tracker, trackers_for
from raysearch.results.progress import Watcher
from raysearch.results.run_state import RunState
from raysearch.store.records import Epoch


class Trackers:
    """Passes each task's figures on to the trackers. One that fails is dropped, with a warning."""

    def __init__(self, state: RunState, watcher: Watcher) -> None:
        self._state = state
        self._watcher = watcher
        self._trackers = trackers_for(state.spec, state.folder)
        self._logged: dict[str, int] = {}
        """The last epoch that they were given, of each task that is running."""

    def add(self, tracker: Tracker) -> None:
        self._trackers.append(tracker)

    def epochs(self, task: Task, epochs: list[Epoch]) -> None:
        """`epochs` are all of the task's so far."""
        logged = self._logged.get(task.task_id, 0)
        for epoch in epochs[logged:]:
            self._log(task, epoch)

    def _log(self, task: Task, epoch: Epoch) -> None:
        self._logged[task.task_id] = epoch.epoch
        figures = epoch.model_dump(include={"loss", "lr", "validation_accuracy"}, exclude_none=True)
        self._tell(lambda tracker: tracker.log(self.describe(task), epoch.epoch, figures))

    def ended(self, task: Task) -> None:
        status = "failed"
        scores = {}
        if isinstance(task, StartTask):
            if self._state.starts.is_done(task.start):
                status = "completed"
        elif record := self._state.record(task.trial):
            self.epochs(task, record.epochs)
            status = record.status
            selection_scores = self._state.selection_scores(task.trial) or {}
            scores = {name: score for name, score in selection_scores.items() if not math.isnan(score)}
        step = self._logged.pop(task.task_id, 0)
        self._tell(lambda tracker: tracker.end(self.describe(task), step, scores, status))

    def close(self) -> None:
        self._tell(lambda tracker: tracker.close())

    def describe(self, task: Task) -> TrackedTrial:
        if isinstance(task, StartTask):
            label = f"{task.start.step} steps"
            return TrackedTrial(task.task_id, "shared start", label, task.start.plain.seed, {})
        configuration = task.trial.configuration
        label = self._state.spec.label(configuration)
        settings = {name: value for name, value in configuration.settings.items() if value is not None}
        return TrackedTrial(task.task_id, task.family, label, task.trial.seed, settings)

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
