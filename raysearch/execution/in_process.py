"""The executor that needs no Ray: one task at a time, in the driver's own process."""

import contextlib
import os
from collections.abc import Generator, Iterator

import torch

from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.jobs import Job
from raysearch.execution.rank_processes import ProcessLauncher
from raysearch.execution.resources import Share, check_devices
from raysearch.execution.worker import LOST, LOST_WORKER_RETRIES, Worker, task_result
from raysearch.search.coordinator import Coordinator
from raysearch.search.tasks import Task, TaskResult, TrialUpdate
from raysearch.spec.code import no_exit
from raysearch.spec.search import Resources
from raysearch.training.gpus import idle_gpu, usable_gpu_count
from raysearch.training.hardware import Hardware
from raysearch.training.ranks import RankLost


class _Pruned(BaseException):
    """Unwinds a trial that early stopping has ended. It is no error, so the worker does not catch it."""


class InProcessExecutor:
    name = "In process"
    libraries: tuple[str, ...] = ()
    slots = 1

    def __init__(self, context: RunContext, devices: int = 1) -> None:
        """`devices` is the most that a trial takes."""
        hardware, self._devices = hardware_here(context.spec.resources, devices), devices
        self._worker = Worker(context, hardware, ProcessLauncher(context, hardware))

    @property
    def hardware(self) -> str:
        hardware = self._worker.hardware
        share = Share(hardware.threads, hardware.device.type == "cuda")
        return f"{share.times(self._devices)}, one trial at a time"

    def search(self, coordinator: Coordinator) -> None:
        with _torch_settings(self._worker.hardware):
            while task := coordinator.next_task():
                coordinator.ended(task, self._run_with_retries(task, coordinator))

    def _run_with_retries(self, task: Task, coordinator: Coordinator) -> TaskResult:
        for attempt in range(LOST_WORKER_RETRIES + 1):
            if attempt:
                coordinator.lost(task)
            coordinator.started(task)
            coordinator.show_progress()
            with contextlib.suppress(RankLost):
                return self._run_task(task, coordinator)
        return TaskResult(error=LOST)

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


def hardware_here(settings: Resources, devices: int = 1) -> Hardware:
    """That of each of a trial's devices. `auto` takes any GPU, and shares out torch's threads."""
    here = Hardware.here()
    if settings.gpu not in ("auto", 0) and here.device.type != "cuda":
        cause = idle_gpu() or "torch finds no GPU here"
        raise InputError(f"resources.gpu is {settings.gpu:g}, and {cause}. Set it to 0 or auto.")
    device = here.device if settings.gpu else torch.device("cpu")
    count, unit = (usable_gpu_count(), "GPU") if device.type == "cuda" else (os.cpu_count() or 1, "CPU")
    check_devices(devices, count, f"this machine has {count} {unit}")
    threads = here.threads // devices if settings.cpu == "auto" else int(settings.cpu)
    return Hardware(device, max(threads, 1))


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
