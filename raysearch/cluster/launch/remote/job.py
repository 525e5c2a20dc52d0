"""The folder on the head through which the client, the supervisor and the driver talk."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from raysearch.cluster.launch.remote.processes import is_locked
from raysearch.store.atomic import written_whole

Way = Literal["hosts", "slurm", "cluster"]
Update = dict[str, Any]
"""A `note`, a `warning`, or the progress of the `search` or the `final` stage. Empty, it is a heartbeat."""
MLFLOW_DATABASE = "mlflow.db"
SETTINGS_FILE = "orders.json"
POLL_SECONDS = 0.5
LOG_LINES = 15


@dataclass(frozen=True)
class JobSettings:
    """What the client asks of the supervisor."""

    launch_id: str
    way: Way
    run: str
    """The run folder, as the head sees it."""
    nodes: int | None
    """How many machines take part. None if an autoscaler decides."""
    max_hours: float | None = None
    data_folders: list[str] = field(default_factory=list)
    """The copies of the user's data that the client sent."""
    model_folders: list[str] = field(default_factory=list)
    """Those of the user's models and of pretrained weights."""
    weight_caches: dict[str, str] = field(default_factory=dict)
    is_offline: bool = False
    """These two are as in `Launched`."""
    gpu_ids: str | None = None
    """The GPUs that the head offers, such as `0,1`. None for all that it sees."""


@dataclass(frozen=True)
class Outcome:
    """How a job ended."""

    code: int
    """The exit code of `submit`."""
    message: str = ""
    """Empty if the run went through to its report."""


class Job:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.given = self.folder / "given"
        """From the client: the settings, `spec.yaml` and the user's modules."""
        self.state = self.folder / "state"
        """Emptied for each launch."""
        self.lock = self.state / "lock"
        self.log = self.state / "log"
        self.events = self.state / "events.jsonl"
        self.connection = self.state / "connection.json"
        self.progress = self.state / "progress.json"
        self.stop_request = self.state / "stop"
        self.outcome = self.state / "outcome.json"
        self.began = self.state / "began"

    @property
    def settings(self) -> JobSettings:
        return JobSettings(**json.loads((self.given / SETTINGS_FILE).read_bytes()))

    @property
    def is_running(self) -> bool:
        return is_locked(self.lock)

    def add_event(self, update: Update) -> None:
        with self.events.open("a") as file:
            print(json.dumps(update), file=file)

    def updates(self, is_running: Callable[[], bool]) -> Iterator[Update]:
        """Everything that the job has said, and then what it says until it ends."""
        position = 0
        shown_progress = b""
        while True:
            was_running = is_running()  # Asked first, so that the last round reads all that it wrote.
            for line in _read(self.events, position).splitlines(keepends=True):
                if line.endswith(b"\n"):  # Otherwise it is still being written.
                    position += len(line)
                    yield json.loads(line)
            progress = _read(self.progress)
            if progress and progress != shown_progress:
                yield json.loads(progress)
            else:
                yield {}
            shown_progress = progress
            if not was_running:
                return
            time.sleep(POLL_SECONDS)

    def log_tail(self) -> str:
        return "\n".join(_read(self.log).decode(errors="replace").splitlines()[-LOG_LINES:])

    def summary(self) -> dict[str, Any]:
        return {
            "running": self.is_running,
            "working": self.progress.exists(),
            "outcome": json.loads(_read(self.outcome) or "null"),
            "log": self.log_tail(),
        }


def write_json(path: Path, values: object) -> None:
    with written_whole(path) as file:
        file.write(json.dumps(values).encode())


def _read(path: Path, position: int = 0) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(position)
            return file.read()
    except OSError:  # Not written yet, or replaced at this moment on a network file system.
        return b""
