"""The executor on Ray: Tune runs the trials, and Ray tasks the final stage."""

import contextlib
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.cluster.probe import launchable_nodes, live_nodes, probe_storage
from raysearch.cluster.tuning import LOST_WORKER_RETRIES, TuneExperiment
from raysearch.cluster.worker import WorkerSetup, measure_memory, run_job, try_own_code
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.jobs import Job
from raysearch.execution import own_code
from raysearch.execution.resources import Capacity, awaited, packed_fraction, request_for
from raysearch.models.external import FILES_STAY
from raysearch.search.coordinator import Coordinator
from raysearch.search.tasks import TaskResult
from raysearch.state import Watcher

AUTOSCALING_QUEUE = 200
NODE_CHECK_SECONDS = 5
WAITING_NOTE_SECONDS = 60


class RayExecutor:
    name = "Ray"
    libraries: tuple[str, ...] = ("ray", "optuna")

    def __init__(
        self, context: RunContext, watcher: Watcher, *, private: bool, callbacks: Sequence[Any] = ()
    ) -> None:
        """Raises InputError if no node fits a trial, or one that does cannot use the run's storage."""
        self._watcher, self._callbacks, spec = watcher, callbacks, context.spec
        nodes = live_nodes()
        self.capacity = Capacity(
            nodes, [] if private else launchable_nodes() or awaited(spec.resources, nodes)
        )
        self.request = request_for(spec.resources, self.capacity, spec.trial_count)
        self._context = ray.put(context)
        if not private:
            workers = [node for node, share in self.capacity.nodes.items() if share.fits(self.request)]
            probe_storage(context.folder, workers, context.streamed)
            if own_code.may_read_files(spec):
                self._probe_own_code(workers, own_code.starting_weights(context))
        self._next_note = 0.0
        if spec.resources.pack and spec.resources.gpu == "auto" and self.request.gpu:
            distinct = list({(each.train, *map(type, each.augment)): each for each in spec.examples}.values())
            probe = ray.remote(num_cpus=self.request.cpu, num_gpus=1)(measure_memory)
            fraction = packed_fraction(ray.get(probe.remote(self._setup, distinct)))
            self.request = request_for(
                spec.resources.model_copy(update={"gpu": fraction}), self.capacity, spec.trial_count
            )

    def _probe_own_code(self, workers: list[str], starting_weights: str | None) -> None:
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
        return f"{self.capacity}; {self.request} for each trial"

    @property
    def _setup(self) -> WorkerSetup:
        return WorkerSetup(self._context, threads=max(int(self.request.cpu), 1))

    @property
    def slots(self) -> int:
        return AUTOSCALING_QUEUE if self.capacity.launchable else self.capacity.slots(self.request)

    def search(self, coordinator: Coordinator) -> None:
        TuneExperiment(coordinator, self._watcher, self._explain_wait, self._callbacks).run(
            self._setup, self.request, self.slots
        )

    def evaluate(self, jobs: list[Job]) -> Generator[tuple[Job, TaskResult], None, None]:
        """One Ray task per job."""
        options: dict[str, Any] = {
            "num_cpus": self.request.cpu,
            "num_gpus": self.request.gpu,
            "max_retries": LOST_WORKER_RETRIES,
        }
        # Ray would start a new process, and load torch again, for each task that uses a GPU.
        task = ray.remote(max_calls=0, **options)(run_job)
        waiting = list(reversed(jobs))
        with _cancelling() as flying:
            while waiting or flying:
                while waiting and len(flying) < 2 * max(self.slots, 1):
                    job = waiting.pop()
                    flying[task.remote(self._setup, job)] = job
                ready, _ = ray.wait(list(flying), timeout=1)
                for ticket in ready:
                    yield flying.pop(ticket), _result(ticket)
                if not ready:
                    self._explain_wait()

    def _explain_wait(self) -> None:
        if time.monotonic() >= self._next_note:
            self.capacity = Capacity(live_nodes(), self.capacity.launchable)
            has_room = self.capacity.slots(self.request) > 0
            self._next_note = time.monotonic() + (NODE_CHECK_SECONDS if has_room else WAITING_NOTE_SECONDS)
            if not has_room:
                self._watcher.note(
                    f"Waiting for a node with {self.request}. The cluster has {self.capacity}."
                )


def _result(ticket: "ray.ObjectRef[TaskResult]") -> TaskResult:
    try:
        return ray.get(ticket)
    except ray.exceptions.RayError as error:
        return TaskResult(error=f"its worker was lost ({type(error).__name__}); see ray.log")


@contextlib.contextmanager
def _cancelling() -> Iterator[dict[Any, Job]]:
    """Tasks by ticket. Those still there at the end are stopped, since the cluster may outlive this run."""
    flying: dict[Any, Job] = {}
    try:
        yield flying
    finally:
        for ticket in flying:
            ray.cancel(ticket, force=True)
