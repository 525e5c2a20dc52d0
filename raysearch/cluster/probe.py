"""Checks on the nodes, before any training. Importing this does not load torch."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.cluster.doctor.machine import Machine, this_machine
from raysearch.errors import FatalError, InputError
from raysearch.pipeline.execution.resources import Share
from raysearch.spec.document import parse

PROBE_SECONDS = 120
NOTE_SECONDS = 30
NODE_WAIT_SECONDS = 1800
"""How long a launched run waits for a machine."""
HEAD = "node:__internal_head__"


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    """The scheduling strategy for a task that must run there."""
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def live_nodes() -> dict[str, Share]:
    return {node["NodeID"]: _share(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def node_names() -> dict[str, str]:
    return {node["NodeID"]: f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})" for node in ray.nodes()}


def probe_machines(node_ids: Iterable[str]) -> dict[str, Machine]:
    """By name."""
    names = node_names()
    task = ray.remote(num_cpus=0, max_retries=0)(this_machine)
    answers = {names[node]: task.options(scheduling_strategy=on_node(node)).remote() for node in node_ids}
    machines = {}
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
    shares = []
    for node_type in config.get("available_node_types", {}).values():
        shares += [_share(node_type.get("resources", {}))] * node_type.get("max_workers", 0)
    return shares


def _launcher_config() -> Any:
    file = Path.home() / "ray_bootstrap_config.yaml"
    return parse(file.read_bytes(), str(file)) if file.is_file() else {}


def _share(resources: dict[str, float]) -> Share:
    return Share(resources.get("CPU", 0), resources.get("GPU", 0))


def await_nodes(count: int, note: Callable[[str], None]) -> None:
    """So that every machine takes part, and `auto` resources count them all."""
    began = time.monotonic()
    notes = 0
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
