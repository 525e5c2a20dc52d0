"""What the driver needs of whatever runs its work."""

from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import Protocol

from raysearch.evaluation.base import Job
from raysearch.measure.context import RunContext
from raysearch.pipeline.search.coordinator import Coordinator
from raysearch.pipeline.search.messages import TaskResult
from raysearch.results.progress import Watcher


class Executor(Protocol):
    """Runs a run's trials and jobs, on Ray or in the driver's process."""

    name: str
    libraries: tuple[str, ...]
    """Those whose versions the manifest should record."""

    @property
    def hardware(self) -> str:
        """The machines, and each trial's share of them, in words."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def search(self, coordinator: Coordinator) -> None:
        """Run the coordinator's tasks until it has no more, and tell it what happens to each."""

    def evaluate(self, jobs: list[Job]) -> Generator[tuple[Job, TaskResult], None, None]:
        """Run the jobs, about in order, and yield each as it ends."""


class ExecutorFactory(Protocol):
    """Where a run's work goes. The driver starts an executor only once there is work for it."""

    @property
    def address(self) -> str | None:
        """That of the cluster, or None if the work stays on this machine."""

    @property
    def in_process(self) -> bool:
        """Whether the driver's own process does the work, one piece at a time."""

    @property
    def flags(self) -> list[str]:
        """What asks for this place on the command line."""

    def start(self, context: RunContext, devices: int, watcher: Watcher) -> AbstractContextManager[Executor]:
        """`devices` is the most that one trial takes."""
