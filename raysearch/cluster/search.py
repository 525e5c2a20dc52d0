"""The search as a Ray Tune experiment. Tune places, reuses and retries workers; records hold the state."""

import tempfile
import time
from collections.abc import Callable
from typing import Any, Self

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raysearch.cluster.resources import Share
from raysearch.cluster.session import environment
from raysearch.cluster.worker import Assignment, Handle, run_trial
from raysearch.errors import StorageError
from raysearch.search.pruner import Pruner
from raysearch.search.queue import Agenda
from raysearch.store.lease import Running
from raysearch.store.records import Epoch, TrialRecord
from raysearch.tables import Ledger, Progress, Watcher
from raysearch.tables.ledger import Entry

LOST_WORKER_RETRIES = 8
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # Tune's own snapshots are never read, and grow with each trial.
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class Search:
    """What the driver knows and does while Tune runs."""

    def __init__(self, ledger: Ledger, watcher: Watcher, running: Running, slots: int) -> None:
        self.ledger, self.watcher, self.running = ledger, watcher, running
        self.agenda = Agenda(ledger, min(ledger.spec.search.parallel, slots))
        self.pruner = Pruner(ledger)
        self.entries: dict[str, Entry] = {}
        """By Tune's own id for the trial."""
        self.storage_error: StorageError | None = None
        self._pruned: dict[str, list[Epoch]] = {}
        self._next_update = 0.0
        self._warned_of_gpu = False

    def run(self, handle: Handle, request: Share, queue: int, on_idle: Callable[[], None]) -> None:
        """`queue` trials wait for resources at a time, which is what an autoscaler sees."""
        settings = TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(queue)}
        with (
            environment(settings),
            tempfile.TemporaryDirectory(prefix="raysearch-tune") as scratch,
            _Scheduler(self) as scheduler,
        ):
            tune.run(
                tune.with_parameters(run_trial, handle=handle, evaluations=self.ledger.wanted.for_selection),
                name="search",
                num_samples=-1,
                search_alg=_Searcher(self),
                scheduler=scheduler,
                callbacks=[_Events(self, on_idle)],
                resources_per_trial={"cpu": request.cpu, "gpu": request.gpu},
                reuse_actors=True,
                max_failures=LOST_WORKER_RETRIES,
                raise_on_failed_trial=False,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        self.watcher.search(Progress.of(self.ledger, {}))

    def stops(self, tune_id: str, history: list[Epoch]) -> bool:
        if self.pruner.stops(self.entries[tune_id], history):
            self._pruned[tune_id] = history
        return tune_id in self._pruned

    def ended(self, tune_id: str, result: dict[str, Any]) -> None:
        trial = self.entries.pop(tune_id).trial
        self.running.pop(trial.trial_id, None)
        self.ledger.refresh(trial)
        self.agenda.ended(trial)
        for name in result.get("damaged", ()):
            self.watcher.warn(f"{self.ledger.folder}/{name} was damaged, so its trial started over.")
        if result.get("gpu_unused") and not self._warned_of_gpu:
            self._warned_of_gpu = True
            self.watcher.warn("Ray assigned a GPU that torch cannot use, so trials train on the CPU.")
        if result.get("storage"):
            raise StorageError(result["error"])
        if history := self._pruned.pop(tune_id, None):
            self.ledger.records.save_trial(TrialRecord.of(trial, status="pruned", epochs=history))
        elif error := result.get("error"):
            self.watcher.warn(
                f"Trial {trial.trial_id} ({trial.configuration.label(self.ledger.spec.train)}): {error}"
            )
            if self.ledger.subject(trial) is None:  # Otherwise only the scoring failed, and the weights stay.
                self.ledger.records.save_trial(TrialRecord.of(trial, status="failed", error=error))

    def update(self) -> None:
        """Progress costs more as the search grows, so it gets at most a fiftieth of the driver's time."""
        if time.monotonic() >= self._next_update:
            started = time.process_time()
            self.watcher.search(Progress.of(self.ledger, self.running))
            self._next_update = time.monotonic() + max(1.0, 50 * (time.process_time() - started))


class _Searcher(Searcher):
    def __init__(self, search: Search) -> None:
        super().__init__()
        self._search = search

    def suggest(self, trial_id: str) -> Any:
        entry = self._search.agenda.next()
        if entry is None:
            return Searcher.FINISHED if self._search.agenda.is_finished else None
        self._search.entries[trial_id] = entry
        return {"assignment": Assignment(entry.trial, self._search.pruner.rungs(entry))}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        lost = f"Its worker was lost {LOST_WORKER_RETRIES + 1} times: out of memory, or a crash. See ray.log."
        try:
            self._search.ended(trial_id, {"error": lost} if error else result or {})
        except StorageError as problem:  # Raised here, Tune would take it for a lost worker and retry.
            self._search.storage_error = problem

    def save(self, checkpoint_path: str) -> None:
        """The records are the state."""


class _Scheduler(FIFOScheduler):
    def __init__(self, search: Search) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._search = search
        self._actors: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """After Ctrl-C, Tune would leave its trials running in a Ray that outlives this run."""
        if isinstance(error, KeyboardInterrupt) and self._actors:
            self._actors.cleanup()

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._actors = tune_controller._tune_controller._actor_manager

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        stops = "history" in result and self._search.stops(trial.trial_id, result["history"])
        return self.STOP if stops else self.CONTINUE


class _Events(tune.Callback):
    def __init__(self, search: Search, on_idle: Callable[[], None]) -> None:
        self._search, self._on_idle = search, on_idle

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._search.running[self._id(trial)] = (0, 0.0)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "epoch" in result:
            self._search.running[self._id(trial)] = (result["epoch"], result["pace"])

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._search.running.pop(self._id(trial), None)
        self._search.watcher.note(
            f"Trial {self._id(trial)} lost its worker, and will resume from its checkpoint."
        )

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self._search.storage_error:
            raise self._search.storage_error
        self._search.update()
        if not self._search.running:
            self._on_idle()

    def _id(self, trial: Any) -> str:
        return self._search.entries[trial.trial_id].trial.trial_id
