"""Logging trials to TensorBoard and MLflow. Each library is imported only once it is asked for."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from raysearch.passwords import without_passwords
from raysearch.spec import Spec
from raysearch.spec.configuration import Cell
from raysearch.spec.identity import digest
from raysearch.store.folder import Folder

TENSORBOARD_NAME_LENGTH = 50
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default a server that is down would hold the search up for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
MLFLOW_STATUSES = {"completed": "FINISHED", "pruned": "KILLED"}


@dataclass(frozen=True)
class TrackedTrial:
    """A trial, or a shared start."""

    trial_id: str
    family: str
    label: str
    seed: int
    settings: Mapping[str, Cell]

    def __str__(self) -> str:
        parts = dict.fromkeys([self.family, self.label, f"seed {self.seed}"])
        return ", ".join(filter(None, parts))


class Tracker(Protocol):
    """Another tool's log of the trials."""

    name: str

    def log(self, trial: TrackedTrial, epoch: int, figures: Mapping[str, float]) -> None:
        """Epochs come in order. When a stopped run goes on, they start from 1 again."""

    def end(self, trial: TrackedTrial, epoch: int, scores: Mapping[str, float], status: str) -> None:
        """`scores` are the trial's columns of the `trials` table."""

    def close(self) -> None:
        """The search is over, perhaps with trials that have not ended."""


class TensorBoardTracker:
    """Event files in the run folder, with a subfolder for each trial."""

    name = "TensorBoard"

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._writers: dict[str, Any] = {}
        self._drafts = None if folder.local else Path(tempfile.mkdtemp(prefix="raysearch-tensorboard"))
        """An object store cannot append, so its files are written here and uploaded whole."""

    def log(self, trial: TrackedTrial, epoch: int, figures: Mapping[str, float]) -> None:
        if trial.trial_id not in self._writers:
            self._writers[trial.trial_id] = self._open(trial)
        for name, value in figures.items():
            self._writers[trial.trial_id].add_scalar(name, value, epoch)
        self._upload(self._writers[trial.trial_id])

    def end(self, trial: TrackedTrial, epoch: int, scores: Mapping[str, float], status: str) -> None:
        self.log(trial, epoch, scores)
        self._close(trial.trial_id)

    def close(self) -> None:
        for trial_id in list(self._writers):
            self._close(trial_id)
        if self._drafts:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def _close(self, trial_id: str) -> None:
        writer = self._writers.pop(trial_id)
        writer.close()
        self._upload(writer)

    def _upload(self, writer: Any) -> None:
        if self._drafts:
            for file in Path(writer.logdir).iterdir():
                self._folder.write(str(file.relative_to(self._drafts)), file.read_bytes())

    def _open(self, trial: TrackedTrial) -> Any:
        from tensorboardX import SummaryWriter

        words = re.sub(r"[^\w.]+", "_", str(trial))[:TENSORBOARD_NAME_LENGTH]
        name = f"tensorboard/{words}_{trial.trial_id}"
        for earlier in self._folder.sizes(name):  # Their epochs come again.
            self._folder.delete(earlier)
        return SummaryWriter(str(Path(self._drafts or self._folder.location, name)), flush_secs=5)


class MlflowTracker:
    """An experiment with the search's name, and an MLflow run for each trial."""

    name = "MLflow"

    def __init__(self, uri: str, experiment: str, folder: Folder) -> None:
        self._uri = uri
        self._experiment = experiment
        self._folder = folder
        self._runs: dict[str, tuple[str, int]] = {}
        """For each trial that has not ended: its MLflow run, and the last epoch that it held already."""

    def log(self, trial: TrackedTrial, epoch: int, figures: Mapping[str, float]) -> None:
        run_id, known = self._run(trial)
        if epoch > known:
            self._send(run_id, epoch, figures)

    def end(self, trial: TrackedTrial, epoch: int, scores: Mapping[str, float], status: str) -> None:
        run_id, _ = self._run(trial)
        self._send(run_id, epoch, scores)
        self._client.set_terminated(run_id, MLFLOW_STATUSES.get(status, "FAILED"))
        del self._runs[trial.trial_id]

    def close(self) -> None:
        while self._runs:
            _, (run_id, _) = self._runs.popitem()
            self._client.set_terminated(run_id, "KILLED")

    @cached_property
    def _client(self) -> Any:
        for name, value in MLFLOW_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        return MlflowClient(self._uri)

    @cached_property
    def _experiment_id(self) -> str:
        found = self._client.get_experiment_by_name(self._experiment)
        return str(found.experiment_id if found else self._client.create_experiment(self._experiment))

    def _run(self, trial: TrackedTrial) -> tuple[str, int]:
        if trial.trial_id not in self._runs:
            self._runs[trial.trial_id] = self._find_or_create(trial)
        return self._runs[trial.trial_id]

    def _find_or_create(self, trial: TrackedTrial) -> tuple[str, int]:
        from mlflow.entities import Param

        client = self._client
        key = digest([without_passwords(self._folder.location), trial.trial_id])
        for run in client.search_runs([self._experiment_id], f"tags.raysearch = '{key}'"):
            client.update_run(run.info.run_id, "RUNNING")
            steps = [metric.step for metric in client.get_metric_history(run.info.run_id, "lr")]
            return run.info.run_id, max(steps, default=0)
        tags = {"raysearch": key, "trial_id": trial.trial_id, "family": trial.family}
        run_id = client.create_run(self._experiment_id, tags=tags, run_name=str(trial)[:250]).info.run_id
        settings = {"seed": trial.seed, **trial.settings}
        parameters = [Param(re.sub(r"\W", "_", name), str(value)) for name, value in settings.items()]
        client.log_batch(run_id, params=parameters)
        return run_id, 0

    def _send(self, run_id: str, epoch: int, figures: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._client.log_batch(run_id, [Metric(name, value, now, epoch) for name, value in figures.items()])


def trackers_for(spec: Spec, folder: Folder) -> list[Tracker]:
    trackers: list[Tracker] = []
    if spec.tracking.tensorboard:
        trackers.append(TensorBoardTracker(folder))
    if spec.tracking.mlflow:
        trackers.append(MlflowTracker(spec.tracking.mlflow, spec.name, folder))
    return trackers
