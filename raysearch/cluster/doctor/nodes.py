"""Examining each node of a cluster, all at once."""

import time

import ray

from raysearch.cluster.doctor.examination import Examination, examine
from raysearch.cluster.probe import live_nodes, node_names, on_node

PATIENCE_SECONDS = 300


def examine_nodes() -> dict[str, Examination | str]:
    """By node: its examination, or why there is none. Each takes all its node's CPUs and GPUs."""
    names = node_names()
    task = ray.remote(max_retries=0, max_calls=1)(examine)
    answers = {}
    for node_id, share in live_nodes().items():
        placed = task.options(num_cpus=share.cpu, num_gpus=share.gpu, scheduling_strategy=on_node(node_id))
        answers[names[node_id]] = placed.remote(int(share.gpu))
    deadline = time.monotonic() + PATIENCE_SECONDS
    return {name: _outcome(answer, deadline) for name, answer in answers.items()}


def _outcome(answer: "ray.ObjectRef[Examination]", deadline: float) -> Examination | str:
    try:
        return ray.get(answer, timeout=max(deadline - time.monotonic(), 1))
    except ray.exceptions.GetTimeoutError:
        ray.cancel(answer, force=True)
        return f"It gave no answer in {PATIENCE_SECONDS} s. If it is busy, try again when its work has ended."
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        return f"It cannot run raysearch ({cause}). Install the same version on every node."
