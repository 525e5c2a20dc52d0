"""The user's Tune callbacks. They get a flat result for each epoch, as from an ordinary trainable."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ray import tune

from raysearch.errors import InputError
from raysearch.pipeline.search.coordinator import failure
from raysearch.pipeline.search.trackers import TrackedTrial
from raysearch.results.progress import Watcher
from raysearch.spec.metrics import trial_scores

PASSED_ON = (
    *("setup", "on_step_begin", "on_step_end", "on_trial_start", "on_trial_restore", "on_trial_save"),
    *("on_trial_recover", "on_checkpoint", "on_experiment_end"),
)
INTERNAL = ("update", "result")


def check_callbacks(callbacks: Sequence[object]) -> None:
    for callback in callbacks:
        if not isinstance(callback, tune.Callback):
            raise InputError(f"callbacks should be instances of ray.tune.Callback, and {callback!r} is not.")


class UserCallbacks(tune.Callback):
    """A tracker to the coordinator, which Tune reaches first, and a callback to Tune."""

    name = "Tune's callbacks"

    def __init__(self, callbacks: Sequence[tune.Callback], watcher: Watcher) -> None:
        self._callbacks, self._watcher = list(callbacks), watcher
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
        tunes_own = {key: value for key, value in reported.items() if key not in INTERNAL}
        for figures in self._waiting.pop(trial.config["task"].task_id, []):
            result = tunes_own | figures
            self._call("on_trial_result", iteration=iteration, trials=trials, trial=trial, result=result)

    def _call(self, hook: str, *arguments: Any, **keywords: Any) -> None:
        for callback in list(self._callbacks):
            try:
                getattr(callback, hook)(*arguments, **keywords)
            except Exception as error:
                self._callbacks.remove(callback)
                self._watcher.warn(failure(type(callback).__name__, error))
