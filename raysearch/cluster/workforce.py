"""A checked Ray cluster that searches and evaluates for one run."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import ray

from raysearch.cluster.probe import launchable_nodes, probe_storage, survey_nodes
from raysearch.cluster.resources import Capacity, awaited, packed_fraction, request_for
from raysearch.cluster.search import LOST_WORKER_RETRIES, Search
from raysearch.cluster.worker import Handle, measure_memory, run_job
from raysearch.errors import StorageError
from raysearch.evaluation import Materials
from raysearch.spec.evaluations import Job
from raysearch.store.lease import Running
from raysearch.store.records import score_file
from raysearch.tables import Ledger, Watcher

AUTOSCALING_QUEUE = 200
SURVEY_SECONDS = 5
WAITING_NOTE_SECONDS = 60


class Workforce:
    def __init__(self, materials: Materials, watcher: Watcher, *, private: bool) -> None:
        """Raises InputError if no node fits a trial, or one that does cannot use the run's storage."""
        self._watcher, spec = watcher, materials.spec
        nodes = survey_nodes()
        self.capacity = Capacity(
            nodes, [] if private else launchable_nodes() or awaited(spec.resources, nodes)
        )
        self.request = request_for(spec.resources, self.capacity, spec.trial_count)
        if not private:
            workers = [node for node, share in self.capacity.nodes.items() if share.fits(self.request)]
            probe_storage(materials.folder, workers, materials.streamed)
        self._materials = ray.put(materials)
        self._next_note = 0.0
        if spec.resources.pack and spec.resources.gpu == "auto" and self.request.gpu:
            distinct = list({(each.train, *map(type, each.augment)): each for each in spec.examples}.values())
            probe = ray.remote(num_cpus=self.request.cpu, num_gpus=1)(measure_memory)
            fraction = packed_fraction(ray.get(probe.remote(self._handle, distinct)))
            self.request = request_for(
                spec.resources.model_copy(update={"gpu": fraction}), self.capacity, spec.trial_count
            )

    def __str__(self) -> str:
        return f"{self.capacity}; {self.request} for each trial"

    @property
    def _handle(self) -> Handle:
        return Handle(self._materials, threads=max(int(self.request.cpu), 1))

    @property
    def _slots(self) -> int:
        return AUTOSCALING_QUEUE if self.capacity.launchable else self.capacity.slots(self.request)

    def search(self, ledger: Ledger, running: Running) -> None:
        search = Search(ledger, self._watcher, running, self._slots)
        search.run(self._handle, self.request, self._slots, self._explain_wait)

    def evaluate(self, ledger: Ledger, jobs: list[Job]) -> None:
        """One task per job. Each writes its own records, so an interruption loses only those in flight."""
        options: dict[str, Any] = {
            "num_cpus": self.request.cpu,
            "num_gpus": self.request.gpu,
            "max_retries": LOST_WORKER_RETRIES,
        }
        # Ray would start a new process, and load torch again, for each task that uses a GPU.
        task = ray.remote(max_calls=0, **options)(run_job)
        waiting, done = list(reversed(jobs)), 0
        with _cancelling() as flying:
            while waiting or flying:
                while waiting and len(flying) < 2 * max(self._slots, 1):
                    job = waiting.pop()
                    flying[task.remote(self._handle, job)] = job
                self._watcher.final(done, len(jobs))
                ready, _ = ray.wait(list(flying), timeout=1)
                for ticket in ready:
                    self._collect(ledger, flying.pop(ticket), ticket)
                    done += 1
                if not ready:
                    self._explain_wait()
        self._watcher.final(done, len(jobs))

    def _collect(self, ledger: Ledger, job: Job, ticket: "ray.ObjectRef[dict[str, Any]]") -> None:
        try:
            outcome = ray.get(ticket)
        except ray.exceptions.RayError as error:
            outcome = {"error": f"its worker was lost ({type(error).__name__}); see ray.log"}
        for subject in job.subjects:
            ledger.records.forget(score_file(subject.key, job.evaluation.evaluation_id))
        if outcome.get("storage"):
            raise StorageError(outcome["error"])
        if outcome:
            self._watcher.warn(f"{job.evaluation} failed: {outcome['error']}")

    def _explain_wait(self) -> None:
        if time.monotonic() >= self._next_note:
            self.capacity = Capacity(survey_nodes(), self.capacity.launchable)
            has_room = self.capacity.slots(self.request) > 0
            self._next_note = time.monotonic() + (SURVEY_SECONDS if has_room else WAITING_NOTE_SECONDS)
            if not has_room:
                self._watcher.note(
                    f"Waiting for a node with {self.request}. The cluster has {self.capacity}."
                )


@contextlib.contextmanager
def _cancelling() -> Iterator[dict[Any, Job]]:
    """Tasks by ticket. Those still there at the end are stopped, since the cluster may outlive this run."""
    flying: dict[Any, Job] = {}
    try:
        yield flying
    finally:
        for ticket in flying:
            ray.cancel(ticket, force=True)
