"""What the driver needs of whatever runs its work."""

from collections.abc import Generator
from typing import Protocol

from raysearch.evaluation.jobs import Job
from raysearch.search.coordinator import Coordinator
from raysearch.search.tasks import TaskResult


class Executor(Protocol):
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
