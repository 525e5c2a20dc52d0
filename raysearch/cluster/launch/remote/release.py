"""How the head of a cluster from Ray's launcher releases the machines, itself last."""

import contextlib
import json
import subprocess
import time
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.host import launcher_host
from raysearch.cluster.launch.remote.job import JobSettings
from raysearch.cluster.launch.remote.processes import RAY
from raysearch.cluster.scratch import scratch_folder
from raysearch.errors import FatalError

COLLECTION_SECONDS = 600
"""How long a cloud's head waits for a client to fetch the results, after which the client releases it."""
Config = dict[str, Any]


def release_workers(settings: JobSettings) -> None:
    config = _launcher_config()
    subprocess.run([*RAY, "stop", "--force"], check=False)  # Or its autoscaler would replace them.
    if config["provider"]["type"] == "local":  # This provider only marks its machines as free.
        for address in config["provider"].get("worker_ips", ()):
            worker = launcher_host(config, address)
            with contextlib.suppress(FatalError):  # Without a head, its Ray ends within a minute anyway.
                worker.run(["ray", "stop", "--force"])
                worker.run(["rm", "-rf", str(scratch_folder(settings.launch_id))])
    end_machines(config, "worker", keep_disks=False)


def release_head(settings: JobSettings) -> None:
    config = _launcher_config()
    if config["provider"]["type"] != "local":
        time.sleep(COLLECTION_SECONDS)
        end_machines(config, "head", keep_disks="://" not in settings.run)


def end_machines(config: Config, kind: str, *, keep_disks: bool) -> None:
    """`ray down` treats the head and the workers alike, and needs ssh to the head."""
    from ray.autoscaler._private.providers import _get_node_provider
    from ray.autoscaler.tags import TAG_RAY_NODE_KIND

    provider_settings = config["provider"] | {"cache_stopped_nodes": keep_disks}
    provider = _get_node_provider(provider_settings, config["cluster_name"], use_cache=False)
    provider.terminate_nodes(provider.non_terminated_nodes({TAG_RAY_NODE_KIND: kind}))


def _launcher_config() -> Any:
    return json.loads((Path.home() / "ray_bootstrap_config.yaml").read_bytes())
