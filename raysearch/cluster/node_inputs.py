"""Giving each node the files that it needs from the head. Importing this does not load torch."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import ray

from raysearch.cluster import transfers
from raysearch.cluster.head_files import HeadFiles
from raysearch.cluster.placement import Launched
from raysearch.cluster.probe import NODE_WAIT_SECONDS, node_names, on_node
from raysearch.cluster.scratch import make_scratch
from raysearch.cluster.session import restore_home
from raysearch.errors import FatalError, InputError


class Streamed(Protocol):
    def reachable(self) -> bool: ...


@dataclass(frozen=True)
class NodeInputs:
    """What a node needs from the head before it can work."""

    head: HeadFiles
    launched: Launched | None

    def fetch(self, streamed: Mapping[str, Streamed]) -> str:
        """Returns what is still wrong with this node's view of the files, if anything."""
        restore_home()
        if self.launched:
            make_scratch(self.launched.launch_id)
            folders = self.launched.model_folders
            if streamed:
                folders += self.launched.data_folders
            for folder in folders:
                self.head.copy(folder)
        for name, files in streamed.items():
            if not files.reachable():
                return f"cannot read {name}. Streamed files must be at the same path on every node."
        return ""


def copy_to_nodes(
    inputs: NodeInputs, node_ids: Iterable[str], streamed: Mapping[str, Streamed], note: Callable[[str], None]
) -> None:
    """Raises `InputError` if a node still cannot read the streamed files."""
    fetch = ray.remote(num_cpus=0, max_retries=0)(NodeInputs.fetch)
    stored = ray.put(streamed)
    waiting = {}
    for node_id in node_ids:
        answer = fetch.options(scheduling_strategy=on_node(node_id)).remote(inputs, stored)
        waiting[answer] = node_id

    shown: dict[str, tuple[int, int]] = {}
    deadline = time.monotonic() + NODE_WAIT_SECONDS
    while waiting:
        ready, _ = ray.wait(list(waiting), num_returns=len(waiting), timeout=transfers.NOTE_SECONDS)
        for host, (done, total) in sorted(inputs.head.call("copied").items() - shown.items()):
            note(f"Copied {transfers.size(done)} of {transfers.size(total)} from the head to {host}.")
            shown[host] = (done, total)
            deadline = time.monotonic() + NODE_WAIT_SECONDS
        for answer in ready:
            node_id = waiting.pop(answer)
            if problem := _problem(answer):
                raise InputError(f"Node {node_names()[node_id]} {problem}")
        if waiting and time.monotonic() > deadline:
            raise FatalError(f"Node {node_names()[min(waiting.values())]} hangs as it reads the data")


def _problem(answer: "ray.ObjectRef[str]") -> str:
    try:
        return ray.get(answer)
    except ray.exceptions.RayTaskError as error:
        return f"cannot run raysearch or get its files: {str(error).strip().splitlines()[-1]}"
    except ray.exceptions.RayError:
        return ""  # The node was taken away, and will get no work.
