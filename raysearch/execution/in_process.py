"""The executor that needs no Ray: one task at a time, in the driver's own process."""

import contextlib
from collections.abc import Generator, Iterator

import torch

from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.jobs import Job
from raysearch.execution.resources import Share
from raysearch.execution.worker import Worker, task_result
from raysearch.search.coordinator import Coordinator
from raysearch.search.tasks import Task, TaskResult, TrialUpdate
from raysearch.spec.code import no_exit
from raysearch.spec.search import Resources
from raysearch.training.hardware import Hardware


class _Pruned(BaseException):
    """Unwinds a trial that early stopping has ended. It is no error, so the worker does not catch it."""


class InProcessExecutor:
    name = "In process"
    libraries: tuple[str, ...] = ()
    slots = 1

    def __init__(self, context: RunContext) -> None:
        self._worker = Worker(context, hardware_here(context.spec.resources))

    @property
    def hardware(self) -> str:
        hardware = self._worker.hardware
        return f"{Share(hardware.threads, hardware.device.type == 'cuda')}, one trial at a time"

    def search(self, coordinator: Coordinator) -> None:
        with _torch_settings(self._worker.hardware):
            while task := coordinator.next_task():
                coordinator.started(task)
                coordinator.show_progress()
                coordinator.ended(task, self._run_task(task, coordinator))

    def _run_task(self, task: Task, coordinator: Coordinator) -> TaskResult:
        def report(update: TrialUpdate) -> None:
            if not coordinator.updated(task, update):
                raise _Pruned
            coordinator.show_progress()

        with contextlib.suppress(_Pruned), task_result() as result, no_exit():
            self._worker.run_task(task, coordinator.state.plan.selection_parts, report, result)
        return result

    def evaluate(self, jobs: list[Job]) -> Generator[tuple[Job, TaskResult], None, None]:
        for job in jobs:
            with _torch_settings(self._worker.hardware), task_result() as result, no_exit():
                self._worker.run_job(job, result)
            yield job, result


def hardware_here(settings: Resources) -> Hardware:
    """`auto` takes the GPU if there is one, and torch's own number of threads."""
    here = Hardware.here()
    if settings.gpu not in ("auto", 0) and here.device.type != "cuda":
        raise InputError(
            f"resources.gpu is {settings.gpu:g}, and torch finds no GPU here. Set it to 0 or auto."
        )
    threads = here.threads if settings.cpu == "auto" else max(int(settings.cpu), 1)
    return Hardware(here.device if settings.gpu else torch.device("cpu"), threads)


@contextlib.contextmanager
def _torch_settings(hardware: Hardware) -> Iterator[None]:
    """A worker's settings for a while. The caller then gets its own back, and its random state."""
    callers = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(hardware.threads)
    torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []):
            yield
    finally:
        torch.set_num_threads(callers[0])
        torch.backends.cudnn.benchmark = callers[1]
