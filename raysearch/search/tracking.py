"""Passing each task's figures on to the trackers. One that fails is dropped, with a warning."""

from collections.abc import Callable

from raysearch.passwords import without_passwords
from raysearch.search.tasks import Task, TrialTask
from raysearch.state import RunState, Watcher
from raysearch.store.records import Epoch
from raysearch.trackers import TrackedTrial, Tracker, trackers_for


class Trackers:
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
        trial, train = task.trial, self._state.spec.train
        settings = {name: value for name, value in trial.configuration.settings.items() if value is not None}
        return TrackedTrial(task.task_id, task.family, trial.configuration.label(train), trial.seed, settings)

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
