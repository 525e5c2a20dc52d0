"""Naming the machines that a cluster loses during a run."""

import time
from collections.abc import Callable

import ray

CHECK_SECONDS = 2
ENDED_AS_IDLE = 4
"""Ray's `NodeDeathInfo.AUTOSCALER_DRAIN_IDLE`, which is no loss."""


class LostNodes:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._next_check = 0.0
        self._known = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}

    def check(self) -> None:
        """Warn once of each. It may be called often."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + CHECK_SECONDS
        for node in ray.nodes():
            if node["Alive"] or node["NodeID"] in self._known:
                continue
            self._known.add(node["NodeID"])
            if node.get("DeathReason") != ENDED_AS_IDLE:
                name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
                self._warn(f"The machine {name} is lost. Its work goes to the others.")
