"""What runs in Ray's workers."""

import os
import socket
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raysearch import hardware
from raysearch.cluster.node_inputs import NodeInputs
from raysearch.cluster.pretrained import use_sent_weights
from raysearch.cluster.session import restore_home
from raysearch.data import gpu_cache
from raysearch.errors import FatalError, RankLost, StorageError
from raysearch.evaluation.base import Evaluation, Job
from raysearch.hardware import Hardware, describe_error
from raysearch.pipeline.execution import own_code
from raysearch.pipeline.execution.resources import Share
from raysearch.pipeline.execution.worker import Worker, task_result
from raysearch.pipeline.search.messages import TaskResult
from raysearch.spec import Configuration, code
from raysearch.spec.recipe import Model
from raysearch.store.user_files import read_through
from raysearch.training.memory import memory_share
from raysearch.training.parallel import Assignment, follow


@dataclass(frozen=True)
class WorkerSetup:
    """Leads a worker to the run's context in the object store."""

    context: "ray.ObjectRef[Any]"
    request: Share
    """What each worker gets."""
    node_inputs: NodeInputs | None = None
    """None on a private Ray, where every worker sees the driver's files."""


@lru_cache(maxsize=1)
def _worker(setup: WorkerSetup) -> Worker:
    """A reused process keeps this, and with it the images on its device."""
    restore_home()
    context = ray.get(setup.context)
    if inputs := setup.node_inputs:
        if problem := inputs.fetch(context.streamed):  # This node may have joined late.
            raise StorageError(f"Node {ray.util.get_node_ip_address()} {problem.removesuffix('.')}")
        if inputs.launched:
            use_sent_weights(inputs.launched)
        context = replace(context, folder=inputs.head.folder())
        read_through(context.folder)
    if context.sources:
        code.install(context.sources, context.spec.code)
    hardware.keep_freed_memory()
    threads = max(int(setup.request.cpu), 1)
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    host = ray.util.get_node_ip_address()
    device = torch.device("cpu")
    if ray.get_gpu_ids():  # A worker that was given no GPU may still see them all.
        device = hardware.assigned_gpu(host)
        gpu_cache.limit_to(ray.get_runtime_context().get_assigned_resources().get("GPU", 1))
    return Worker(context, Hardware(device, threads), _ActorLauncher(setup, host))


@contextmanager
def _task_result(setup: WorkerSetup) -> Iterator[TaskResult]:
    """A result to fill in. In a launch, its error names the machine, since the fault may lie there.

    A broken process exits. Ray then counts the worker as lost, and tries its task in a new one.
    """
    try:
        with task_result() as result:
            yield result
    except (torch.AcceleratorError, RankLost) as error:
        traceback.print_exception(error)
        os._exit(1)
    if result.error and setup.node_inputs and setup.node_inputs.launched:
        result.error += f" (on {socket.gethostname()})"


def run_task(config: dict[str, Any], setup: WorkerSetup, evaluations: list[Evaluation]) -> dict[str, Any]:
    """A Tune trainable. Its task is no dict, since Tune would search that for axes of its own."""
    from ray import tune

    with _task_result(setup) as result:
        worker = _worker(setup)
        worker.run_task(config["task"], evaluations, lambda update: tune.report({"update": update}), result)
    return {"result": result}


@dataclass
class WorkerActor:
    """An actor keeps its GPU. The process of a task could be given another, which CUDA would ignore."""

    setup: WorkerSetup

    @staticmethod
    def start(setup: WorkerSetup, **options: Any) -> Any:
        actor: Any = ray.remote(WorkerActor)
        return actor.options(num_cpus=setup.request.cpu, num_gpus=setup.request.gpu, **options).remote(setup)

    def ready(self) -> None:
        """Returns once Ray has placed it."""

    def run_job(self, job: Job) -> TaskResult:
        with _task_result(self.setup) as result:
            _worker(self.setup).run_job(job, result)
        return result

    def follow(self, assignment: Assignment, rank: int) -> FatalError | None:
        try:
            worker = _worker(self.setup)
        except FatalError as error:
            return error
        context = worker.context
        host = ray.util.get_node_ip_address()
        follow(context.spec, context.data, worker.hardware, assignment, rank, host)
        return None


@dataclass
class _ActorLauncher:
    """Tune reserves a bundle for each of a trial's devices, all at once, and runs rank 0 in the first."""

    setup: WorkerSetup
    host: str

    @contextmanager
    def launch(self, assignment: Assignment) -> Iterator[list[Future[Any]]]:
        group = ray.util.get_current_placement_group()
        assert group
        actors = {}
        for rank in range(1, assignment.trial.configuration.train.devices):
            in_its_bundle = PlacementGroupSchedulingStrategy(group, rank)
            actors[rank] = WorkerActor.start(self.setup, scheduling_strategy=in_its_bundle)
        try:
            yield [actor.follow.remote(assignment, rank).future() for rank, actor in actors.items()]
        finally:
            for actor in actors.values():
                ray.kill(actor)


def try_own_code(setup: WorkerSetup) -> tuple[str | None, dict[Model, str]]:
    """What goes wrong with the user's code on this node, and else its models' `starting_weights`."""
    try:
        context = _worker(setup).context
        own_code.try_functions(context)
        return None, own_code.starting_weights(context)
    except Exception as error:
        return describe_error(error), {}


def measure_memory(setup: WorkerSetup, configurations: list[Configuration]) -> float:
    """The share of its GPU's memory that the hungriest of these trials needs."""
    worker = _worker(setup)
    data = worker.context.data
    return max(memory_share(configuration, data, worker.hardware) for configuration in configurations)
