"""The executor on Ray: Tune runs the trials, and actors the final stage."""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from raysearch.cluster.doctor.machine import little_shared_memory, other_versions, this_machine
from raysearch.cluster.final_stage import run_jobs
from raysearch.cluster.head_files import HeadFiles, RelayedFolder
from raysearch.cluster.lost_nodes import LostNodes
from raysearch.cluster.node_inputs import NodeInputs, copy_to_nodes
from raysearch.cluster.placement import Launched
from raysearch.cluster.probe import (
    NODE_WAIT_SECONDS,
    autoscaler_failures,
    await_nodes,
    launchable_nodes,
    live_nodes,
    on_node,
    probe_machines,
)
from raysearch.cluster.scratch import cache_link
from raysearch.cluster.tuning import TuneExperiment
from raysearch.cluster.worker import WorkerSetup, measure_memory, try_own_code
from raysearch.errors import FatalError, InputError
from raysearch.evaluation.base import Job
from raysearch.measure.context import RunContext
from raysearch.models.external import FILES_STAY
from raysearch.pipeline.execution import own_code
from raysearch.pipeline.execution.resources import Capacity, awaited, packed_fraction, request_for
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
        spec = context.spec
        self._watcher = watcher
        self._callbacks = callbacks
        self._devices = devices
        self._lost_nodes = LostNodes(watcher.warn)
        self._node_inputs = None
        if not private:
            self._node_inputs = NodeInputs(HeadFiles.serve(context.folder), _with_official(launched, context))

        if launched and launched.nodes:
            await_nodes(launched.nodes, watcher.note)
        nodes = live_nodes()
        if private or (launched and launched.nodes):
            self.capacity = Capacity(nodes, launchable=[])
        else:
            self.capacity = Capacity(nodes, launchable_nodes() or awaited(spec.resources, nodes))
        self.request = request_for(spec.resources, self.capacity, spec.trial_count, devices)

        self._longest_wait = NODE_WAIT_SECONDS if launched else math.inf
        """For a node, in seconds. A launch pays for its head meanwhile."""
        self._had_room_at = time.monotonic()
        self._checked_room_at = time.monotonic()
        self._next_room_check = 0.0

        worker_context = context
        if self._node_inputs:  # Each worker opens the run folder for itself, if it can.
            worker_context = replace(context, folder=RelayedFolder(self._node_inputs.head))
        self._context = ray.put(worker_context)

        worker_nodes = [node for node, share in self.capacity.nodes.items() if share.fits(self.request)]
        self._check_machines(worker_nodes)
        if self._node_inputs:
            if context.streamed or (launched and launched.model_folders):
                copy_to_nodes(self._node_inputs, worker_nodes, context.streamed, watcher.note)
            if own_code.may_read_files(spec):
                self._probe_own_code(worker_nodes, own_code.starting_weights(context))
        if spec.resources.pack and self.request.gpu:
            self._pack(spec)

    @property
    def hardware(self) -> str:
        return f"{self.capacity}; {self.request.times(self._devices)} for each trial"

    @property
    def slots(self) -> int:
        return max(self._worker_count() // self._devices, 1)

    def search(self, coordinator: Coordinator) -> None:
        on_idle = partial(self._explain_wait, self._devices)
        on_step = self._lost_nodes.check
        experiment = TuneExperiment(coordinator, self._watcher, on_step, on_idle, self._callbacks)
        experiment.run(self._setup, self.slots)

    def evaluate(self, jobs: list[Job]) -> Generator[tuple[Job, TaskResult], None, None]:
        return run_jobs(jobs, self._setup, self._worker_count, self._lost_nodes.check, self._explain_wait)

    def close(self) -> None:
        if self._node_inputs:  # The cluster may outlive this run.
            ray.kill(self._node_inputs.head.server)

    @property
    def _setup(self) -> WorkerSetup:
        return WorkerSetup(self._context, self.request, self._node_inputs)

    def _worker_count(self) -> int:
        """How many to ask Ray for at a time. An autoscaler adds nodes only for requests that wait."""
        if self.capacity.launchable:
            return AUTOSCALING_QUEUE
        return self.capacity.slots(self.request)

    def _check_machines(self, node_ids: list[str]) -> None:
        """The quick part of `doctor`. Each worker also tries its GPU before its first task."""
        here = this_machine()
        machines = probe_machines(node_ids) if self._node_inputs else {"this machine": here}
        names_by_problem = defaultdict[str, list[str]](list)
        for name, machine in machines.items():
            problems = list(other_versions(machine, here))
            if self.request.gpu:
                problems += little_shared_memory(machine)
            for problem in problems:
                names_by_problem[problem].append(name)
        for problem, names in names_by_problem.items():
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            self._watcher.warn(f"On {names[0]}{others}: {problem}")

    def _pack(self, spec: Spec) -> None:
        """Measure a trial's memory, and ask for no more of a GPU than that."""
        if self._devices > 1:
            self._watcher.warn("`resources.pack` has no effect, since `train.devices` needs whole GPUs.")
            return
        if self.request.gpu < 1:
            self._watcher.warn("`resources.pack` has no effect, since `resources.gpu` is already a fraction.")
            return
        distinct = {}
        for example in spec.examples:
            distinct[example.model, example.train, *map(type, example.augment)] = example
        measure = ray.remote(num_cpus=self.request.cpu, num_gpus=1)(measure_memory)
        try:
            memory_share = ray.get(measure.remote(self._setup, list(distinct.values())))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, FatalError):
                raise error.cause from None
            raise
        resources = spec.resources.model_copy(update={"gpu": packed_fraction(memory_share)})
        self.request = request_for(resources, self.capacity, spec.trial_count)

    def _probe_own_code(self, node_ids: list[str], starting_weights: dict[Model, str]) -> None:
        """Only modules travel, so another node may lack a file that they read, or hold another."""
        task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(try_own_code)
        answers = {}
        for node_id in node_ids:
            answers[node_id] = task.options(scheduling_strategy=on_node(node_id)).remote(self._setup)
        for node_id, answer in answers.items():
            try:
                problem, weights_there = ray.get(answer)
            except ray.exceptions.RayError:
                continue  # The node was taken away, and will get no work.
            if not problem and weights_there != starting_weights:
                problem = "the model starts from other weights than here"
            if problem:
                cause = problem.removesuffix(FILES_STAY).rstrip(". ")
                raise InputError(f"On node {node_id[:8]}, {cause}. {FILES_STAY}")

    def _explain_wait(self, devices: int = 1) -> None:
        """While nothing runs, say now and then what the cluster lacks. A launch gives up in the end."""
        now = time.monotonic()
        if now < self._next_room_check:
            return
        self.capacity = Capacity(live_nodes(), self.capacity.launchable)
        has_room = self.capacity.slots(self.request) >= devices
        was_working = now - self._checked_room_at > 2 * WAITING_NOTE_SECONDS  # Nobody calls this meanwhile.
        self._checked_room_at = now
        if has_room or was_working:
            self._had_room_at = now
        if has_room:
            self._next_room_check = now + NODE_CHECK_SECONDS
            return

        self._next_room_check = now + WAITING_NOTE_SECONDS
        wanted = f"{'nodes' if devices > 1 else 'a node'} with {self.request.times(devices)}"
        state = f"The cluster has {self.capacity}. {autoscaler_failures()}".strip()
        if now - self._had_room_at > self._longest_wait:
            minutes = self._longest_wait / 60
            raise FatalError(f"Waited {minutes:.0f} minutes for {wanted}. {state.rstrip('.')}")
        self._watcher.note(f"Waiting for {wanted}. {state}")


def _with_official(launched: Launched | None, context: RunContext) -> Launched | None:
    """Official corruptions that the head has downloaded reach the other nodes as the user's data does."""
    if launched and context.official:
        folder = context.official.folder
        if folder.parent == cache_link(launched.launch_id):
            return replace(launched, data_folders=(*launched.data_folders, str(folder)))
    return launched
