"""What a launch needs of its machines. By default they are reached by ssh."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.checks import Inspection, check_room, has_path, inspect
from raysearch.cluster.launch.host import Host
from raysearch.cluster.launch.record import STATE_FOLDER, Launch
from raysearch.cluster.launch.remote.inspection import stamp
from raysearch.cluster.launch.remote.job import Outcome, Update, Way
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
    gpu_ids: Sequence[str] = ()
    """Each is `0,1` for every host, or `HOST=0,1`."""

    @property
    def way(self) -> Way:
        if self.hosts:
            return "hosts"
        if self.slurm:
            return "slurm"
        return "cluster"

    @property
    def flags(self) -> list[str]:
        """As they would be typed again."""
        flags = []
        if self.hosts:
            flags += ["--hosts", ",".join(self.hosts)]
        if self.python:
            flags += ["--python", self.python]
        for choice in self.gpu_ids:
            flags += ["--gpu-ids", choice]
        if self.slurm:
            flags += ["--slurm", "--nodes", str(self.nodes)]
        if self.cluster:
            flags += ["--cluster", str(self.cluster)]
        if self.max_hours:
            flags += ["--max-hours", str(self.max_hours)]
        if self.sbatch_options:
            flags += ["--", *self.sbatch_options]
        return flags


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
    gpu_ids: dict[str, str] = field(default_factory=dict)
    """CUDA_VISIBLE_DEVICES for each host whose GPUs the user has chosen."""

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
        """Once the results are fetched, or the launch has failed: see that nothing of it is left.

        Raises `FatalError` if machines may still be running. It can be called again.
        """

    def wake(self) -> bool:
        """Make the head answer, if it has stopped itself. False if it is gone for good."""
        return True

    def has(self, path: str) -> bool:
        """Whether the machines have a path that this one lacks."""
        return all(has_path(host, path) for host in self.inspections)

    def shares(self, paths: Sequence[str]) -> bool:
        """Whether the machines see the very same files as this one."""
        if not self.inspections:
            return False
        stamps_here = {path: stamp(path) for path in paths}
        return all(inspect(host, paths=paths).stamps == stamps_here for host in self.inspections)

    def check_room(self, sizes: dict[str, int]) -> None:
        """`sizes` are those of the inputs, by their digests. A machine that has one needs no room for it."""
        for host, inspection in self.inspections.items():
            places = {posixpath.join(inspection.cache, INPUTS, name): size for name, size in sizes.items()}
            stamps = inspect(host, paths=list(places)).stamps if places else {}
            missing_bytes = sum(size for place, size in places.items() if not stamps[place])
            check_room(host, inspection, missing_bytes)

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
    """From `Job.summary`."""
    outcome = Outcome(**summary["outcome"]) if summary["outcome"] else None
    return JobState(summary["running"], summary["working"], outcome, summary["log"])
