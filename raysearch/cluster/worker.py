"""What runs in Ray's workers."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ray
import torch

from raysearch.cluster.probe import unreachable
from raysearch.cluster.session import REAL_HOME
from raysearch.errors import StorageError
from raysearch.evaluation.base import Evaluation
from raysearch.evaluation.jobs import Job
from raysearch.execution import own_code
from raysearch.execution.worker import Worker, task_result
from raysearch.search.tasks import TaskResult
from raysearch.spec import Configuration, code
from raysearch.store.run import MANIFEST
from raysearch.training.hardware import Hardware, describe_error
from raysearch.training.memory import memory_share


@dataclass(frozen=True)
class WorkerSetup:
    """Leads a worker to the run's context in the object store."""

    context: "ray.ObjectRef[Any]"
    threads: int


@lru_cache(maxsize=1)
def _worker(setup: WorkerSetup) -> Worker:
    """A reused process keeps this, and with it the images on its device."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]
    context = ray.get(setup.context)
    if problem := unreachable(context.streamed):  # A node that joined after the others were probed.
        raise StorageError(f"Node {ray.util.get_node_ip_address()} {problem.removesuffix('.')}")
    if context.sources:
        code.install(context.sources, context.spec.code)
    torch.set_num_threads(setup.threads)
    torch.backends.cudnn.benchmark = True
    # A worker that was given no GPU may still see them all.
    device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
    return Worker(context, Hardware(torch.device(device), setup.threads))


def _checked_worker(setup: WorkerSetup) -> Worker:
    worker = _worker(setup)
    if not worker.context.folder.exists(MANIFEST):  # A node that joined after the storage was probed.
        raise StorageError(
            f"Node {ray.util.get_node_ip_address()} cannot see {worker.context.folder.location}"
        )
    return worker


@contextmanager
def _exit_if_cuda_breaks() -> Iterator[None]:
    """Ray then counts the worker as lost, and tries its task in a new process."""
    try:
        yield
    except torch.AcceleratorError as error:
        traceback.print_exception(error)
        os._exit(1)


def run_task(config: dict[str, Any], setup: WorkerSetup, evaluations: list[Evaluation]) -> dict[str, Any]:
    """A Tune trainable. Its task is no dict, since Tune would search that for axes of its own."""
    from ray import tune

    with _exit_if_cuda_breaks(), task_result() as result:
        worker = _checked_worker(setup)
        worker.run_task(config["task"], evaluations, lambda update: tune.report({"update": update}), result)
    return {"result": result, "gpu_unused": bool(ray.get_gpu_ids()) and not torch.cuda.is_available()}


def run_job(setup: WorkerSetup, job: Job) -> TaskResult:
    with _exit_if_cuda_breaks(), task_result() as result:
        _checked_worker(setup).run_job(job, result)
    return result


def try_own_code(setup: WorkerSetup) -> tuple[str | None, str | None]:
    """What goes wrong with the user's code on this node, and else its model's `starting_weights`."""
    try:
        context = _worker(setup).context
        own_code.try_functions(context)
        return None, own_code.starting_weights(context)
    except Exception as error:
        return describe_error(error), None


def measure_memory(setup: WorkerSetup, configurations: list[Configuration]) -> float:
    """The share of its GPU's memory that the hungriest of these trials needs."""
    worker = _worker(setup)
    context = worker.context
    return max(
        memory_share(context.spec.model, each, context.data, worker.hardware) for each in configurations
    )
