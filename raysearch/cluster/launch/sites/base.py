"""What a launch needs of its machines. By default they are reached by ssh."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.checks import Inspection, check_room, inspect
from raysearch.cluster.launch.host import Host
from raysearch.cluster.launch.record import STATE_FOLDER, Launch
from raysearch.cluster.launch.remote.inspection import stamp
from raysearch.cluster.launch.remote.job import Outcome, Update
from raysearch.cluster.scratch import cache_link
from raysearch.results.progress import Watcher
from raysearch.spec import Spec

INPUTS = "inputs"


@dataclass(frozen=True)
class Request:
    """The flags of `submit`."""

    hosts: Sequence[str] = ()
    python: str | None = None
    slurm: bool = False
    nodes: int = 1
    sbatch_options: Sequence[str] = ()
    cluster: Path | None = None
    max_hours: float | None = None

    @property
    def flags(self) -> list[str]:
        """As they would be typed again."""
        values = {
            "--hosts": ",".join(self.hosts),
            "--python": self.python,
            "--nodes": self.slurm and self.nodes,
            "--cluster": self.cluster,
            "--max-hours": self.max_hours,
        }
        flags = ["--slurm"] if self.slurm else []
        flags += [word for flag, value in values.items() if value for word in (flag, str(value))]
        return [*flags, "--", *self.sbatch_options] if self.sbatch_options else flags


@dataclass(frozen=True)
class JobState:
    running: bool
    working: bool = False
    """Whether trials or the final stage have begun."""
    outcome: Outcome | None = None
    log: str = ""
    """Its last lines."""
    waiting_for: str = "The job is starting."


@dataclass
class Site(ABC):
    """The machines of one launch. Any command can make it again from the launch's record."""

    launch: Launch
    watcher: Watcher
    inspections: dict[Host, Inspection] = field(default_factory=dict)
    """Of the machines that have been checked, the head first."""
    nodes: int | None = None
    """How many will take part. None if an autoscaler decides."""

    @property
    @abstractmethod
    def head(self) -> Host: ...

    @abstractmethod
    def check(self, spec: Spec, request: Request) -> Spec:
        """Say what would be used, or raise `InputError`. Starts nothing. Returns the spec to run there."""

    @abstractmethod
    def start(self) -> None:
        """Start the job, whose folder is on the head."""

    def bring_up(self, spec: Spec) -> None:  # noqa: B027
        """Make the machines exist."""

    def release(self) -> None:  # noqa: B027
        """Once the results are home, or the launch has failed: see that nothing of it is left."""

    def wake(self) -> bool:
        """Make the head answer, if it has stopped itself. False if it is gone for good."""
        return True

    def has(self, path: str) -> bool:
        """Whether the machines have a path that this one lacks."""
        return all(inspect(host, paths=[path]).stamps[path] for host in self.inspections)

    def shares(self, paths: Sequence[str]) -> bool:
        """Whether the machines see the very same files as this one."""
        here = {path: stamp(path) for path in paths}
        return bool(self.inspections) and all(
            inspect(host, paths=paths).stamps == here for host in self.inspections
        )

    def check_room(self, sizes: dict[str, int]) -> None:
        """`sizes` are those of the inputs, by their digests. A machine that has one needs no room for it."""
        for host, own in self.inspections.items():
            places = {posixpath.join(own.cache, INPUTS, name): size for name, size in sizes.items()}
            stamps = inspect(host, paths=list(places)).stamps if places else {}
            check_room(host, own, sum(size for place, size in places.items() if not stamps[place]))

    @property
    def job_folder(self) -> str:
        """Outside the cache, since it may hold the only copy of the results."""
        return posixpath.join(self.inspections[self.head].home, STATE_FOLDER, "jobs", self.launch.launch_id)

    @property
    def inputs_folder(self) -> str:
        """Where the head keeps the inputs."""
        return posixpath.join(self.inspections[self.head].cache, INPUTS)

    @property
    def inputs_path(self) -> str:
        """How every node finds them while the job runs."""
        return str(cache_link(self.launch.launch_id) / INPUTS)

    def state(self) -> JobState:
        return job_state(self.head.ask("summary", self.launch.job))

    def updates(self) -> Iterator[Update]:
        """Until the job has ended."""
        return self.head.listen("follow", self.launch.job)

    def stop(self) -> None:
        self.head.ask("stop", self.launch.job)


def job_state(summary: dict[str, Any]) -> JobState:
    outcome = Outcome(**summary["outcome"]) if summary["outcome"] else None
    return JobState(summary["running"], summary["working"], outcome, summary["log"])
