"""Checks on the nodes, before any training. Importing this does not load torch."""

import contextlib
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.cluster.doctor.machine import Machine, this_machine
from raysearch.errors import InputError
from raysearch.pipeline.execution.resources import Share
from raysearch.spec.document import parse
from raysearch.store.folder import Folder

PROBE_SECONDS = 120
HEAD = "node:__internal_head__"


class Streamed(Protocol):
    def reachable(self) -> bool: ...


def live_nodes() -> dict[str, Share]:
    return {node["NodeID"]: _share(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def node_names() -> dict[str, str]:
    return {node["NodeID"]: f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})" for node in ray.nodes()}


def probe_machines(node_ids: Iterable[str]) -> dict[str, Machine]:
    """By name. A node that gives no answer is left to `probe_storage`."""
    names, task, machines = node_names(), ray.remote(num_cpus=0, max_retries=0)(this_machine), {}
    places = {names[node]: NodeAffinitySchedulingStrategy(node, soft=False) for node in node_ids}
    answers = {name: task.options(scheduling_strategy=place).remote() for name, place in places.items()}
    for name, answer in answers.items():
        with contextlib.suppress(ray.exceptions.RayError):
            machines[name] = ray.get(answer, timeout=PROBE_SECONDS)
    return machines


def launchable_nodes() -> list[Share]:
    """The nodes that the autoscaler of a `ray up` cluster may add. No Ray API tells them."""
    on_head = ray.remote(num_cpus=0, resources={HEAD: 0.001})(_launcher_config)
    try:
        config = ray.get(on_head.remote(), timeout=PROBE_SECONDS)
    except ray.exceptions.RayError as error:
        raise InputError(f"The head cannot run raysearch: {str(error).strip().splitlines()[-1]}") from None
    kinds = config.get("available_node_types", {}).values()
    return [_share(kind.get("resources", {})) for kind in kinds for _ in range(kind.get("max_workers", 0))]


def _launcher_config() -> Any:
    file = Path.home() / "ray_bootstrap_config.yaml"
    return parse(file.read_bytes(), str(file)) if file.is_file() else {}


def _share(resources: dict[str, float]) -> Share:
    return Share(resources.get("CPU", 0), resources.get("GPU", 0))


def probe_storage(folder: Folder, node_ids: Iterable[str], streamed: Mapping[str, Streamed]) -> None:
    """Each node must read a file that the driver wrote, write one that it reads, and reach streamed data."""
    question = f"probes/{secrets.token_hex(8)}"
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
                raise InputError(f"Node {node_names()[node]} {problem}")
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


def _answer(location: str, question: str, node: str, streamed: Mapping[str, Streamed]) -> str:
    folder = Folder(location)
    if folder.exists(question):
        folder.write(f"{question}-{node}", b"")
    return unreachable(streamed)


def unreachable(streamed: Mapping[str, Streamed]) -> str:
    """What is wrong with this node's view of the files, if anything."""
    lost = [name for name, files in streamed.items() if not files.reachable()]
    return f"cannot read {lost[0]}. Streamed files must be at the same path on every node." if lost else ""
