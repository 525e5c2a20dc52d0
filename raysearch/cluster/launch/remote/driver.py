"""`raysearch run` as a job's driver: what it would show goes to the job folder."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict

import pandas as pd

from raysearch.cluster.launch.remote.job import MLFLOW_DATABASE, Job, Outcome, Update, write_json
from raysearch.cluster.launch.remote.node import Connection
from raysearch.cluster.placement import Launched, Placement
from raysearch.errors import FatalError, InputError
from raysearch.pipeline.arguments import spec_and_folder
from raysearch.results.progress import Progress, RunningTrial, Watcher
from raysearch.store.folder import Folder
from raysearch.store.lease import outwait_lease


class JobWatcher(Watcher):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def show_note(self, text: str) -> None:
        self._job.add_event({"note": text})

    def show_warning(self, text: str) -> None:
        self._job.add_event({"warning": text})

    def search(self, progress: Progress) -> None:
        leaders = json.loads(progress.leaders.to_json(orient="split", index=False))
        running = [asdict(trial) for trial in progress.running]
        update = {"search": vars(progress) | {"running": running, "leaders": leaders}}
        write_json(self._job.progress, update)
        if not (progress.running or progress.left):  # The final stage may replace it before it is read.
            self._job.add_event(update)

    def final(self, done: int, total: int) -> None:
        write_json(self._job.progress, {"final": [done, total]})


def replay(update: Update, watcher: Watcher) -> None:
    """Tell the client's watcher what a `JobWatcher` was told."""
    match update:
        case {"note": text}:
            watcher.note(text)
        case {"warning": text}:
            watcher.warn(text)
        case {"search": values}:
            running = [RunningTrial(**trial) for trial in values["running"]]
            leaders = pd.DataFrame(**values["leaders"])
            watcher.search(Progress(**values | {"running": running, "leaders": leaders}))
        case {"final": [done, total]}:
            watcher.final(done, total)


def drive(job: Job) -> None:
    """Writes the outcome, unless it is stopped or it crashes."""
    try:
        _run(job)
        outcome = Outcome(0)
    except InputError as error:
        outcome = Outcome(2, str(error))
    except FatalError as error:
        outcome = Outcome(1, f"{error}.")
    except KeyboardInterrupt:
        return
    write_json(job.outcome, asdict(outcome))


def _run(job: Job) -> None:
    from raysearch.cluster.pretrained import use_sent_weights
    from raysearch.pipeline import stages

    settings = job.settings
    launched = Launched(
        launch_id=settings.launch_id,
        nodes=settings.nodes,
        data_folders=tuple(settings.data_folders),
        model_folders=tuple(settings.model_folders),
        weight_caches=settings.weight_caches,
        is_offline=settings.is_offline,
    )
    use_sent_weights(launched)
    spec, folder = spec_and_folder(job.given / "spec.yaml", settings.run, ())
    watcher = JobWatcher(job)
    while not job.connection.exists():  # The supervisor ends this process if Ray does not start.
        time.sleep(0.1)
    connection = Connection(**json.loads(job.connection.read_bytes()))
    os.environ.update(connection.environment)
    if os.environ.get("SLURM_RESTART_COUNT"):
        watcher.note("Slurm has started the job again, and it goes on from the records.")
    outwait_lease(folder)
    with _local_mlflow_database(job, folder):
        stages.run(spec, folder, Placement(connection.address, launched=launched), watcher)


@contextlib.contextmanager
def _local_mlflow_database(job: Job, folder: Folder) -> Iterator[None]:
    """SQLite needs a disk, so the database lies in the job folder while the job runs."""
    database = job.state / MLFLOW_DATABASE
    if not database.exists() and (earlier := folder.read(MLFLOW_DATABASE)):
        database.write_bytes(earlier)
    try:
        yield
    finally:
        if database.exists():
            folder.write(MLFLOW_DATABASE, database.read_bytes())
