"""The final stage's jobs, on actors that are started as they are needed and replaced when they are lost."""

from collections import Counter, deque
from collections.abc import Callable, Generator
from typing import Any

import ray

from raysearch.cluster.worker import WorkerActor, WorkerSetup
from raysearch.evaluation.jobs import Job
from raysearch.execution.worker import LOST, LOST_WORKER_RETRIES
from raysearch.search.tasks import TaskResult


def run_jobs(
    jobs: list[Job], setup: WorkerSetup, slots: Callable[[], int], on_idle: Callable[[], None]
) -> Generator[tuple[Job, TaskResult], None, None]:
    """Only an actor that has been placed gets a job, so none waits for a node that may never come."""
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
