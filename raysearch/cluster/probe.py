"""Checks on the nodes, before any training. Importing this does not load torch."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.cluster import transfers
from raysearch.cluster.doctor.machine import Machine, this_machine
from raysearch.cluster.head_files import HeadFiles
from raysearch.cluster.placement import Launched
from raysearch.cluster.scratch import make_scratch
from raysearch.cluster.session import REAL_HOME
from raysearch.errors import FatalError, InputError
from raysearch.pipeline.execution.resources import Share
from raysearch.spec.document import parse

PROBE_SECONDS = 120
NOTE_SECONDS = 30
NODE_WAIT_SECONDS = 1800
"""How long a launched run waits for a machine."""
HEAD = "node:__internal_head__"


class Streamed(Protocol):
    def reachable(self) -> bool: ...


def live_nodes() -> dict[str, Share]:
    return {node["NodeID"]: _share(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def node_names() -> dict[str, str]:
    return {node["NodeID"]: f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})" for node in ray.nodes()}


def probe_machines(node_ids: Iterable[str]) -> dict[str, Machine]:
    """By name."""
    names, task, machines = node_names(), ray.remote(num_cpus=0, max_retries=0)(this_machine), {}
    places = {names[node]: NodeAffinitySchedulingStrategy(node, soft=False) for node in node_ids}
    answers = {name: task.options(scheduling_strategy=place).remote() for name, place in places.items()}
    for name, answer in answers.items():
        try:
            machines[name] = ray.get(answer, timeout=PROBE_SECONDS)
        except (ray.exceptions.RayTaskError, ray.exceptions.GetTimeoutError) as error:
            raise InputError(
                f"Node {name} cannot run raysearch: {str(error).strip().splitlines()[-1]}"
            ) from None
        except ray.exceptions.RayError:
            continue  # The node was taken away, and will get no work.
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


def await_nodes(count: int, note: Callable[[str], None]) -> None:
    """So that every machine takes part, and `auto` resources count them all."""
    began, notes = time.monotonic(), 0
    while len(joined := ray.nodes()) < count:
        waited = time.monotonic() - began
        if waited >= NOTE_SECONDS * (notes + 1):
            notes += 1
            names = ", ".join(node["NodeManagerHostname"] for node in joined)
            state = f"{len(joined)} of {count} machines have joined: {names}. {autoscaler_failures()}".strip()
            if waited > NODE_WAIT_SECONDS:
                raise FatalError(f"After {waited / 60:.0f} minutes, only {state.rstrip('.')}")
            note(f"Waiting. {state}")
        time.sleep(0.2)


def autoscaler_failures() -> str:
    """Why an autoscaler could not add nodes, such as a quota of 0. It tells only `ray status`."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    try:
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
    except Exception:  # There is no autoscaler, or one too old to say.
        return ""
    return failure_sentence(status)


def failure_sentence(status: Any) -> str:
    launches = sorted(status.failed_launches, key=lambda launch: launch.request_ts_s)
    causes = {launch.ray_node_type_name: launch.details for launch in launches}
    return " ".join(
        f"The autoscaler could not start `{kind}`: {' '.join(str(cause).split())[:400].rstrip('.')}."
        for kind, cause in causes.items()
    )


@dataclass(frozen=True)
class NodeInputs:
    """What a node needs from the head before it can work."""

    head: HeadFiles
    launched: Launched | None

    def fetch(self, streamed: Mapping[str, Streamed]) -> str:
        """Returns what is still wrong with this node's view of the files, if anything."""
        if REAL_HOME in os.environ:
            os.environ["HOME"] = os.environ[REAL_HOME]
        if launched := self.launched:
            make_scratch(launched.launch_id)
            for folder in (*launched.model_folders, *(launched.data_folders if streamed else ())):
                self.head.copy(folder)
        lost = [name for name, files in streamed.items() if not files.reachable()]
        return (
            f"cannot read {lost[0]}. Streamed files must be at the same path on every node." if lost else ""
        )


def copy_to_nodes(
    node_inputs: NodeInputs,
    node_ids: Iterable[str],
    streamed: Mapping[str, Streamed],
    note: Callable[[str], None],
) -> None:
    """Raises `InputError` if a node still cannot read the streamed files."""
    shipped, task = ray.put(streamed), ray.remote(num_cpus=0, max_retries=0)(NodeInputs.fetch)
    places = {node: NodeAffinitySchedulingStrategy(node, soft=False) for node in node_ids}
    waiting = {
        task.options(scheduling_strategy=own).remote(node_inputs, shipped): node
        for node, own in places.items()
    }
    shown: dict[str, tuple[int, int]] = {}
    deadline = time.monotonic() + NODE_WAIT_SECONDS
    while waiting:
        ready, _ = ray.wait(list(waiting), num_returns=len(waiting), timeout=transfers.NOTE_SECONDS)
        for host, (done, total) in sorted(node_inputs.head.call("copied").items() - shown.items()):
            note(f"Copied {transfers.size(done)} of {transfers.size(total)} from the head to {host}.")
            shown[host], deadline = (done, total), time.monotonic() + NODE_WAIT_SECONDS
        for answer in ready:
            node = waiting.pop(answer)
            if problem := _problem(answer):
                raise InputError(f"Node {node_names()[node]} {problem}")
        if waiting and time.monotonic() > deadline:
            raise FatalError(f"Node {node_names()[min(waiting.values())]} hangs as it reads the data")


def _problem(answer: "ray.ObjectRef[str]") -> str:
    try:
        return ray.get(answer)
    except ray.exceptions.RayTaskError as error:
        return f"cannot run raysearch or get its files: {str(error).strip().splitlines()[-1]}"
    except ray.exceptions.RayError:
        return ""  # The node was taken away, and will get no work.
