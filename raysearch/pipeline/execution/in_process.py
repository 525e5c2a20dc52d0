"""The executor that needs no Ray: one task at a time, in the driver's own process."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from raysearch.errors import InputError, RankLost
from raysearch.evaluation.base import Job
from raysearch.hardware import Hardware, idle_gpu, torch_settings, usable_gpu_count
from raysearch.measure.context import RunContext
from raysearch.pipeline.execution.resources import Share, check_devices
from raysearch.pipeline.execution.worker import LOST, LOST_WORKER_RETRIES, Worker, task_result
from raysearch.pipeline.search.coordinator import Coordinator
from raysearch.pipeline.search.messages import Task, TaskResult, TrialUpdate
from raysearch.spec import code
from raysearch.spec.code import no_exit
from raysearch.spec.search import Resources
from raysearch.training.parallel import Assignment, follow


class _Pruned(BaseException):
    """Unwinds a trial that early stopping has ended. It is no error, so the worker does not catch it."""


class InProcessExecutor:
    """Runs one task at a time in the driver's process."""

    name = "In process"
    libraries: tuple[str, ...] = ()
    slots = 1

    def __init__(self, context: RunContext, devices: int = 1) -> None:
        """`devices` is the most that a trial takes."""
        hardware = hardware_here(context.spec.resources, devices)
        self._devices = devices
        self._worker = Worker(context, hardware, ProcessLauncher(context, hardware))

    @property
    def hardware(self) -> str:
        hardware = self._worker.hardware
        share = Share(hardware.threads, hardware.device.type == "cuda")
        return f"{share.times(self._devices)}, one trial at a time"

    def search(self, coordinator: Coordinator) -> None:
        with torch_settings(self._worker.hardware):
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
            with torch_settings(self._worker.hardware), task_result() as result, no_exit():
                self._worker.run_job(job, result)
            yield job, result


def hardware_here(settings: Resources, devices: int = 1) -> Hardware:
    """That of each of a trial's devices. `auto` takes any GPU, and shares out torch's threads."""
    here = Hardware.here()
    if settings.gpu not in ("auto", 0) and here.device.type != "cuda":
        cause = idle_gpu() or "torch finds no GPU here"
        raise InputError(f"resources.gpu is {settings.gpu:g}, and {cause}. Set it to 0 or auto.")
    device = here.device if settings.gpu else torch.device("cpu")
    if device.type == "cuda":
        gpus = usable_gpu_count()
        check_devices(devices, gpus, f"this machine has {gpus} GPU")
    else:
        cpus = os.cpu_count() or 1
        check_devices(devices, cpus, f"this machine has {cpus} CPU")
    threads = here.threads // devices if settings.cpu == "auto" else int(settings.cpu)
    return Hardware(device, max(threads, 1))


@dataclass
class ProcessLauncher:
    """Starts a trial's other ranks as processes on this machine, each of which runs `main`."""

    context: RunContext
    hardware: Hardware
    """Rank 0's."""
    host: str = "127.0.0.1"

    @contextlib.contextmanager
    def launch(self, assignment: Assignment) -> Iterator[list[Future[int]]]:
        others = assignment.trial.configuration.train.devices - 1
        with ThreadPoolExecutor(others) as waiting, contextlib.ExitStack() as stack:
            processes = [stack.enter_context(_process()) for _ in range(others)]
            for rank, process in enumerate(processes, 1):
                assert process.stdin
                with contextlib.suppress(BrokenPipeError):  # Its end tells of that.
                    pickle.dump((self, assignment, rank), process.stdin)
                    process.stdin.flush()
            yield [waiting.submit(process.wait) for process in processes]


@contextlib.contextmanager
def _process() -> Iterator["subprocess.Popen[bytes]"]:
    """multiprocessing would run the user's script again. A session of its own keeps Ctrl-C away."""
    command = [sys.executable, "-c", f"from {__name__} import main; main()"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.Popen(command, stdin=subprocess.PIPE, env=variables, start_new_session=True)
    try:
        yield process
    finally:
        process.kill()
        with contextlib.suppress(BrokenPipeError), process:
            pass


def main() -> None:
    """The whole life of a rank after the first. Its assignment comes on standard input."""
    launcher, assignment, rank = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_rank_0, daemon=True).start()
    context = launcher.context
    hardware = launcher.hardware
    code.install(context.sources, context.spec.code)
    torch.set_num_threads(hardware.threads)
    torch.backends.cudnn.benchmark = True
    if hardware.device.type == "cuda":
        torch.cuda.set_device(rank)
    with contextlib.suppress(Exception):  # Rank 0 reports it.
        follow(context.spec, context.data, hardware, assignment, rank, launcher.host)
    os._exit(1)


def _end_with_rank_0() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
