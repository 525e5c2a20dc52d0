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


@dataclass(frozen=True)
class Outcome:
    """How a job ended."""

    code: int
    """The exit code of `submit`."""
    message: str = ""
    """Empty if the run went through to its report."""


class Job:
    def __init__(self, folder: str | Path) -> None:
        self.folder = folder = Path(folder)
        self.given = folder / "given"
        """From the client: `orders.json`, `spec.yaml` and the user's modules."""
        self.state = state = folder / "state"
        """Emptied for each launch."""
        self.lock, self.log, self.events = state / "lock", state / "log", state / "events.jsonl"
        self.connection, self.progress = state / "connection.json", state / "progress.json"
        self.stop_request, self.outcome = state / "stop", state / "outcome.json"
        self.began = state / "began"

    @property
    def settings(self) -> JobSettings:
        return JobSettings(**json.loads((self.given / "orders.json").read_bytes()))

    @property
    def is_running(self) -> bool:
        return is_locked(self.lock)

    def add_event(self, update: Update) -> None:
        with self.events.open("a") as file:
            print(json.dumps(update), file=file)

    def updates(self, is_running: Callable[[], bool]) -> Iterator[Update]:
        """Everything that the job has said, and then what it says until it ends."""
        position, shown, goes_on = 0, None, True
        while goes_on:
            goes_on = is_running()
            text = _read(self.events, position).rpartition(b"\n")[0]
            position += len(text) + bool(text)
            yield from map(json.loads, text.splitlines())
            progress = _read(self.progress)
            yield json.loads(progress) if progress and progress != shown else {}
            shown = progress
            time.sleep(POLL_SECONDS * goes_on)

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
