"""The final stage's jobs on Ray's actors, which are started as they are needed and replaced when lost."""

from collections import Counter, deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import ray

from raysearch.cluster.worker import WorkerActor, WorkerSetup
from raysearch.evaluation.base import Job
from raysearch.pipeline.execution.worker import LOST, LOST_WORKER_RETRIES
from raysearch.pipeline.search.messages import TaskResult


class _Call(NamedTuple):
    """An actor has one call at a time."""

    actor: Any
    job_number: int | None
    """None while the actor starts."""


def run_jobs(
    jobs: list[Job],
    setup: WorkerSetup,
    slots: Callable[[], int],
    on_step: Callable[[], None],
    on_idle: Callable[[], None],
) -> Generator[tuple[Job, TaskResult], None, None]:
    """Only an actor that has been placed gets a job, so none waits for a node that may never come."""
    waiting = deque(range(len(jobs)))
    losses = Counter[int]()
    calls: dict[Any, _Call] = {}
    ended = 0
    try:
        while ended < len(jobs):
            working = sum(call.job_number is not None for call in calls.values())
            wanted_actors = min(max(slots(), 1), working + len(waiting))
            while len(calls) < wanted_actors:
                actor = WorkerActor.start(setup)
                calls[actor.ready.remote()] = _Call(actor, None)

            ready, _ = ray.wait(list(calls), timeout=1)
            on_step()
            if not ready:
                on_idle()
                continue

            actor, number = calls.pop(ready[0])
            try:
                result = ray.get(ready[0])
            except ray.exceptions.RayError:
                ray.kill(actor)
                if number is None:
                    if not waiting:
                        continue
                    # The loss counts against a job, or actors that cannot start would be replaced for ever.
                    number = waiting.popleft()
                losses[number] += 1
                if losses[number] <= LOST_WORKER_RETRIES:
                    waiting.appendleft(number)
                    continue
                result = TaskResult(error=f"{LOST} See ray.log.")
            else:
                if waiting:
                    next_number = waiting.popleft()
                    calls[actor.run_job.remote(jobs[next_number])] = _Call(actor, next_number)
                else:
                    ray.kill(actor)
            if number is not None:
                ended += 1
                yield jobs[number], result
    finally:
        for call in calls.values():  # The cluster may outlive this run.
            ray.kill(call.actor)
