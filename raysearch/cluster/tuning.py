"""The search as a Ray Tune experiment. Tune places, reuses and retries workers; records hold the state."""

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raysearch.cluster.session import environment
from raysearch.cluster.worker import WorkerSetup, run_task
from raysearch.errors import FatalError, InputError
from raysearch.pipeline.execution.worker import LOST, LOST_WORKER_RETRIES
from raysearch.pipeline.search.coordinator import Coordinator
from raysearch.pipeline.search.messages import Task, TaskResult
from raysearch.pipeline.search.trackers import TrackedTrial
from raysearch.pipeline.search.tracking import failure
from raysearch.results.progress import Watcher
from raysearch.spec.metrics import trial_scores

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # Tune's own snapshots are never read, and grow with each trial.
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
PASSED_ON = (
    *("setup", "on_step_begin", "on_step_end", "on_trial_start", "on_trial_restore", "on_trial_save"),
    *("on_trial_recover", "on_checkpoint", "on_experiment_end"),
)
INTERNAL = ("update", "result")


class TuneExperiment:
    """Passes between Tune's searcher, scheduler and callbacks and the coordinator."""

    def __init__(
        self,
        coordinator: Coordinator,
        watcher: Watcher,
        on_step: Callable[[], None],
        on_idle: Callable[[], None],
        callbacks: Sequence[tune.Callback] = (),
    ) -> None:
        self.coordinator = coordinator
        self.on_step = on_step
        self.on_idle = on_idle
        self.user_callbacks = [UserCallbacks(callbacks, watcher)] if callbacks else []
        for tracker in self.user_callbacks:
            coordinator.trackers.add(tracker)
        self.tasks: dict[str, Task] = {}
        """By Tune's own id for the trial."""
        self.fatal_error: FatalError | None = None

    def run(self, setup: WorkerSetup, queue: int) -> None:
        """`queue` trials wait for resources at a time, which is what an autoscaler sees."""
        settings = TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(queue)}
        evaluations = self.coordinator.state.plan.selection_parts
        bundle = {"CPU": setup.request.cpu, "GPU": setup.request.gpu}
        trainable = tune.with_resources(
            tune.with_parameters(run_task, setup=setup, evaluations=evaluations),
            lambda config: tune.PlacementGroupFactory([bundle] * config["task"].devices, strategy="PACK"),
        )
        with (
            environment(settings),
            tempfile.TemporaryDirectory(prefix="raysearch-tune") as scratch,
            _Scheduler(self) as scheduler,
        ):
            storage = scratch
            if self.user_callbacks:  # What their loggers write goes there too.
                storage = self.coordinator.state.folder.location_of("tune")
            tune.run(
                trainable,
                name="search",
                num_samples=-1,
                search_alg=_Searcher(self),
                scheduler=scheduler,
                callbacks=[_Events(self), *self.user_callbacks],
                reuse_actors=True,
                max_failures=LOST_WORKER_RETRIES,
                raise_on_failed_trial=False,
                storage_path=storage,
                trial_dirname_creator=lambda trial: trial.config["task"].task_id,
                verbose=0,
            )

    @contextlib.contextmanager
    def deferring_fatal_errors(self) -> Iterator[None]:
        """Raised while it handles a result, Tune would take one for a lost worker and retry."""
        try:
            yield
        except FatalError as error:
            self.fatal_error = error


class _Searcher(Searcher):
    def __init__(self, experiment: TuneExperiment) -> None:
        super().__init__()
        self._experiment = experiment

    def suggest(self, trial_id: str) -> Any:
        coordinator = self._experiment.coordinator
        task = coordinator.next_task()
        if task is None and coordinator.is_finished:
            return Searcher.FINISHED
        if task is None:  # Tune asks again later.
            return None
        self._experiment.tasks[trial_id] = task
        if not self._experiment.user_callbacks:
            return {"task": task}
        shown = coordinator.trackers.describe(task)
        return {"task": task, "family": shown.family, "seed": shown.seed, **shown.settings}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        experiment = self._experiment
        if error:
            ending = TaskResult(error=f"{LOST} See ray.log.")
        else:
            ending = (result or {}).get("result", TaskResult())
        with experiment.deferring_fatal_errors():
            experiment.coordinator.ended(experiment.tasks.pop(trial_id), ending)

    def save(self, checkpoint_path: str) -> None:
        """The records are the state."""


class _Scheduler(FIFOScheduler):
    def __init__(self, experiment: TuneExperiment) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._experiment = experiment
        self._actors: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """After Ctrl-C, Tune would leave its trials running in a Ray that outlives this run."""
        if isinstance(error, KeyboardInterrupt) and self._actors:
            self._actors.cleanup()

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        # Tune has no public way to end its actors. pyproject.toml bounds Ray's version for this.
        self._actors = tune_controller._tune_controller._actor_manager

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        experiment = self._experiment
        if "update" not in result:
            return self.CONTINUE
        with experiment.deferring_fatal_errors():
            if experiment.coordinator.updated(experiment.tasks[trial.trial_id], result["update"]):
                return self.CONTINUE
        return self.STOP


class _Events(tune.Callback):
    def __init__(self, experiment: TuneExperiment) -> None:
        self._experiment = experiment
        self._coordinator = experiment.coordinator

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._coordinator.started(self._experiment.tasks[trial.trial_id])

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._coordinator.lost(self._experiment.tasks[trial.trial_id])

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self._experiment.fatal_error:
            raise self._experiment.fatal_error
        self._experiment.on_step()
        self._coordinator.show_progress()
        if self._coordinator.is_idle:
            self._experiment.on_idle()


def check_callbacks(callbacks: Sequence[object]) -> None:
    for callback in callbacks:
        if not isinstance(callback, tune.Callback):
            raise InputError(f"callbacks should be instances of ray.tune.Callback, and {callback!r} is not.")


class UserCallbacks(tune.Callback):
    """Gives the user's Tune callbacks a flat result for each epoch, as from an ordinary trainable.

    It is a tracker to the coordinator, which Tune reaches first, and a callback to Tune.
    """

    name = "Tune's callbacks"

    def __init__(self, callbacks: Sequence[tune.Callback], watcher: Watcher) -> None:
        self._callbacks = list(callbacks)
        self._watcher = watcher
        self._waiting: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for hook in PASSED_ON:
            setattr(self, hook, partial(self._call, hook))

    def log(self, trial: TrackedTrial, epoch: int, figures: Mapping[str, float]) -> None:
        # Every key every time, since a CSV logger takes its columns from the first result.
        empty = dict.fromkeys(["loss", "lr", "validation_accuracy", *trial_scores()])
        self._waiting[trial.trial_id].append({**empty, **figures, "training_iteration": epoch})

    def end(self, trial: TrackedTrial, epoch: int, scores: Mapping[str, float], status: str) -> None:
        if waiting := self._waiting[trial.trial_id]:
            waiting[-1].update(scores)
        elif scores:
            self.log(trial, epoch, scores)

    def close(self) -> None:
        pass

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        self._pass_results(iteration, trials, trial, result)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._pass_results(iteration, trials, trial, trial.last_result)
        self._call("on_trial_complete", iteration=iteration, trials=trials, trial=trial)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._pass_results(iteration, trials, trial, trial.last_result)
        self._call("on_trial_error", iteration=iteration, trials=trials, trial=trial)

    def _pass_results(self, iteration: int, trials: Any, trial: Any, reported: dict[str, Any]) -> None:
        from_tune = {key: value for key, value in reported.items() if key not in INTERNAL}
        for figures in self._waiting.pop(trial.config["task"].task_id, []):
            result = from_tune | figures
            self._call("on_trial_result", iteration=iteration, trials=trials, trial=trial, result=result)

    def _call(self, hook: str, *arguments: Any, **keywords: Any) -> None:
        for callback in list(self._callbacks):
            try:
                getattr(callback, hook)(*arguments, **keywords)
            except Exception as error:
                self._callbacks.remove(callback)
                self._watcher.warn(failure(type(callback).__name__, error))
