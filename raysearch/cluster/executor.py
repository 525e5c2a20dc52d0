"""The executor on Ray: Tune runs the trials, and actors the final stage."""

import contextlib
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.cluster.doctor.machine import Machine, little_shared_memory, other_versions, this_machine
from raysearch.cluster.head_files import HeadFiles, RelayedFolder
from raysearch.cluster.placement import Launched
from raysearch.cluster.probe import (
    NODE_WAIT_SECONDS,
    NodeInputs,
    autoscaler_failures,
    await_nodes,
    copy_to_nodes,
    launchable_nodes,
    live_nodes,
    probe_machines,
)
from raysearch.cluster.scratch import cache_link
from raysearch.cluster.tuning import TuneExperiment
from raysearch.cluster.worker import WorkerActor, WorkerSetup, measure_memory, try_own_code
from raysearch.errors import FatalError, InputError
from raysearch.evaluation.base import Job
from raysearch.measure.context import RunContext
from raysearch.models.external import FILES_STAY
from raysearch.pipeline.execution import own_code
from raysearch.pipeline.execution.resources import Capacity, awaited, packed_fraction, request_for
from raysearch.pipeline.execution.worker import LOST, LOST_WORKER_RETRIES
from raysearch.pipeline.search.coordinator import Coordinator
from raysearch.pipeline.search.messages import TaskResult
from raysearch.results.progress import Watcher
from raysearch.spec import Spec
from raysearch.spec.recipe import Model

AUTOSCALING_QUEUE = 200
NODE_CHECK_SECONDS = 5
WAITING_NOTE_SECONDS = 60


class RayExecutor:
    """Runs the trials through Tune, and the final stage's jobs on actors."""

    name = "Ray"
    libraries: tuple[str, ...] = ("ray", "optuna")

    def __init__(
        self,
        context: RunContext,
        watcher: Watcher,
        *,
        private: bool,
        devices: int = 1,
        callbacks: Sequence[Any] = (),
        launched: Launched | None = None,
    ) -> None:
        """Raises InputError if no node fits a trial, or one that does cannot read the run's data.

        `devices` is the most that a trial takes.
        """
        self._watcher, self._callbacks, spec = watcher, callbacks, context.spec
        self._node_inputs = (
            None
            if private
            else NodeInputs(HeadFiles.serve(context.folder), _with_official(launched, context))
        )
        if launched and launched.nodes:
            await_nodes(launched.nodes, watcher.note)
        nodes, is_fixed = live_nodes(), private or (launched and launched.nodes)
        self.capacity = Capacity(
            nodes, [] if is_fixed else launchable_nodes() or awaited(spec.resources, nodes)
        )
        self._patience = NODE_WAIT_SECONDS if launched else math.inf
        """How long to wait without a node. A launch pays for its head meanwhile."""
        self._last_room = self._last_look = time.monotonic()
        self._devices = devices
        self.request = request_for(spec.resources, self.capacity, spec.trial_count, devices)
        # Each worker opens the run folder for itself, if it can.
        self._context = ray.put(
            replace(context, folder=RelayedFolder(self._node_inputs.head)) if self._node_inputs else context
        )
        workers = [node for node, share in self.capacity.nodes.items() if share.fits(self.request)]
        self._check_machines({"this machine": this_machine()} if private else probe_machines(workers))
        if self._node_inputs:
            if context.streamed or (launched and launched.model_folders):
                copy_to_nodes(self._node_inputs, workers, context.streamed, watcher.note)
            if own_code.may_read_files(spec):
                self._probe_own_code(workers, own_code.starting_weights(context))
        self._next_note = 0.0
        if spec.resources.pack and self.request.gpu:
            self._pack(spec)

    def close(self) -> None:
        if self._node_inputs:  # The cluster may outlive this run.
            ray.kill(self._node_inputs.head.server)

    def _check_machines(self, machines: dict[str, Machine]) -> None:
        """The quick part of `doctor`. Each worker also tries its GPU before its first task."""
        here, nodes = this_machine(), defaultdict[str, list[str]](list)
        for name, machine in machines.items():
            for sentence in other_versions(machine, here):
                nodes[sentence].append(name)
            for sentence in little_shared_memory(machine) if self.request.gpu else ():
                nodes[sentence].append(name)
        for sentence, names in nodes.items():
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            self._watcher.warn(f"On {names[0]}{others}: {sentence}")

    def _pack(self, spec: Spec) -> None:
        if self.request.gpu < 1 or self._devices > 1:
            cause = (
                "`resources.gpu` is already a fraction"
                if self._devices == 1
                else "`train.devices` needs whole GPUs"
            )
            self._watcher.warn(f"`resources.pack` has no effect, since {cause}.")
            return
        distinct = list(
            {(each.model, each.train, *map(type, each.augment)): each for each in spec.examples}.values()
        )
        probe = ray.remote(num_cpus=self.request.cpu, num_gpus=1)(measure_memory)
        try:
            fraction = packed_fraction(ray.get(probe.remote(self._setup, distinct)))
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, FatalError) else error) from None
        self.request = request_for(
            spec.resources.model_copy(update={"gpu": fraction}), self.capacity, spec.trial_count
        )

    def _probe_own_code(self, workers: list[str], starting_weights: dict[Model, str]) -> None:
        """Only modules travel, so another node may lack a file that they read, or hold another."""
        task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(try_own_code)
        places = {node: NodeAffinitySchedulingStrategy(node, soft=False) for node in workers}
        answers = {
            node: task.options(scheduling_strategy=own).remote(self._setup) for node, own in places.items()
        }
        for node, answer in answers.items():
            with contextlib.suppress(
                ray.exceptions.RayError
            ):  # The node was taken away, and will get no work.
                problem, theirs = ray.get(answer)
                if problem or theirs != starting_weights:
                    problem = (problem or "the model starts from other weights than here").removesuffix(
                        FILES_STAY
                    )
                    raise InputError(f"On node {node[:8]}, {problem.rstrip('. ')}. {FILES_STAY}")

    @property
    def hardware(self) -> str:
        return f"{self.capacity}; {self.request.times(self._devices)} for each trial"

    @property
    def _setup(self) -> WorkerSetup:
        return WorkerSetup(self._context, self.request, self._node_inputs)

    @property
    def slots(self) -> int:
        return max(self._workers // self._devices, 1)

    @property
    def _workers(self) -> int:
        return AUTOSCALING_QUEUE if self.capacity.launchable else self.capacity.slots(self.request)

    def search(self, coordinator: Coordinator) -> None:
        on_idle = partial(self._explain_wait, self._devices)
        TuneExperiment(coordinator, self._watcher, on_idle, self._callbacks).run(self._setup, self.slots)

    def evaluate(self, jobs: list[Job]) -> Generator[tuple[Job, TaskResult], None, None]:
        return run_jobs(jobs, self._setup, lambda: self._workers, self._explain_wait)

    def _explain_wait(self, devices: int = 1) -> None:
        if time.monotonic() >= self._next_note:
            self.capacity = Capacity(live_nodes(), self.capacity.launchable)
            has_room = self.capacity.slots(self.request) >= devices
            self._next_note = time.monotonic() + (NODE_CHECK_SECONDS if has_room else WAITING_NOTE_SECONDS)
            if has_room or time.monotonic() - self._last_look > 2 * WAITING_NOTE_SECONDS:
                self._last_room = time.monotonic()  # Nobody asks while there is work.
            self._last_look = time.monotonic()
            if has_room:
                return
            wanted = f"{'nodes' if devices > 1 else 'a node'} with {self.request.times(devices)}"
            state = f"The cluster has {self.capacity}. {autoscaler_failures()}".strip()
            if time.monotonic() - self._last_room > self._patience:
                raise FatalError(
                    f"Waited {self._patience / 60:.0f} minutes for {wanted}. {state.rstrip('.')}"
                )
            self._watcher.note(f"Waiting for {wanted}. {state}")


def _with_official(launched: Launched | None, context: RunContext) -> Launched | None:
    """Official corruptions that the head has downloaded reach the other nodes as the user's data does."""
    if launched and context.official:
        folder = context.official.folder
        if folder.parent == cache_link(launched.launch_id):
            return replace(launched, data_folders=(*launched.data_folders, str(folder)))
    return launched


def run_jobs(
    jobs: list[Job], setup: WorkerSetup, slots: Callable[[], int], on_idle: Callable[[], None]
) -> Generator[tuple[Job, TaskResult], None, None]:
    """Run the jobs on actors that are started as they are needed, and replaced when they are lost.

    Only an actor that has been placed gets a job, so none waits for a node that may never come.
    """
    waiting, losses, ended = deque(range(len(jobs))), Counter[int](), 0
    calls: dict[Any, tuple[Any, int | None]] = {}
    """Each actor's one call, with its job. It has none while it starts."""
    try:
        while ended < len(jobs):
            working = sum(index is not None for _, index in calls.values())
            for _ in range(min(max(slots(), 1), working + len(waiting)) - len(calls)):
                actor = WorkerActor.start(setup)
                calls[actor.ready.remote()] = (actor, None)
            ready, _ = ray.wait(list(calls), timeout=1)
            if not ready:
                on_idle()
                continue
            actor, index = calls.pop(ready[0])
            try:
                result = ray.get(ready[0])
            except ray.exceptions.RayError:
                ray.kill(actor)
                if index is None and waiting:  # Or actors that cannot start would be replaced for ever.
                    index = waiting.popleft()
                if index is None:
                    continue
                losses[index] += 1
                if losses[index] <= LOST_WORKER_RETRIES:
                    waiting.appendleft(index)
                    continue
                result = TaskResult(error=f"{LOST} See ray.log.")
            else:
                if waiting:
                    following = waiting.popleft()
                    calls[actor.run_job.remote(jobs[following])] = (actor, following)
                else:
                    ray.kill(actor)
            if index is not None:
                ended += 1
                yield jobs[index], result
    finally:
        for actor, _ in calls.values():  # The cluster may outlive this run.
            ray.kill(actor)
