"""Checks on the nodes, before any training. Importing this does not load torch."""

import contextlib
import secrets
from collections.abc import Iterable
from typing import Protocol

import ray
from ray._private.state import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.cluster.resources import Capacity, Share
from raysearch.errors import InputError
from raysearch.store.folder import Folder

PROBE_SECONDS = 120


class Streamed(Protocol):
    def reachable(self) -> bool: ...


def survey_nodes() -> Capacity:
    def share(resources: dict[str, float]) -> Share:
        return Share(resources.get("CPU", 0), resources.get("GPU", 0))

    nodes = {node["NodeID"]: share(node["Resources"]) for node in ray.nodes() if node["Alive"]}
    config = state.get_cluster_config()
    # A cluster without an autoscaler lists each of its nodes as a group of its own, named `node_<id>`.
    groups = (
        [g for g in config.node_group_configs if g.max_count and not g.name.startswith("node_")]
        if config
        else []
    )
    return Capacity(nodes, [share(dict(group.resources)) for group in groups])


def probe_storage(folder: Folder, node_ids: Iterable[str], streamed: dict[str, Streamed]) -> None:
    """Each node must read a file that the driver wrote, write one that it reads, and reach streamed data."""
    question = f"probes/{secrets.token_hex(8)}"
    hosts = {node["NodeID"]: node["NodeManagerHostname"] for node in ray.nodes()}
    folder.write(question, b"")
    shipped, task = ray.put(streamed), ray.remote(num_cpus=0, max_retries=0)(_answer)
    answers = {
        node: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            folder.location, question, node, shipped
        )
        for node in node_ids
    }
    try:
        for node, answer in answers.items():
            if problem := _problem(folder, answer, f"{question}-{node}"):
                raise InputError(f"Node {hosts[node]} ({node[:8]}) {problem}")
    finally:
        with contextlib.suppress(OSError):
            for name in (question, *(f"{question}-{node}" for node in answers)):
                folder.delete(name)


def _problem(folder: Folder, answer: "ray.ObjectRef[str]", reply: str) -> str:
    try:
        problem = ray.get(answer, timeout=PROBE_SECONDS)
    except (ray.exceptions.RayTaskError, ray.exceptions.GetTimeoutError) as error:
        return f"cannot run raysearch or use {folder.location}: {str(error).strip().splitlines()[-1]}"
    except ray.exceptions.RayError:
        return ""  # The node was taken away, and will get no work.
    if problem or folder.exists(reply):
        return problem
    return (
        f"does not share {folder.location} with this machine. Give `--out` a shared folder or an s3:// URI."
    )


def _answer(location: str, question: str, node: str, streamed: dict[str, Streamed]) -> str:
    folder = Folder(location)
    if folder.exists(question):
        folder.write(f"{question}-{node}", b"")
    lost = [name for name, files in streamed.items() if not files.reachable()]
    return f"cannot read {lost[0]}. Streamed files must be at the same path on every node." if lost else ""
