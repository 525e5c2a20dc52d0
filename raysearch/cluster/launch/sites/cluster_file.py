"""From the user's file for Ray's launcher to the cluster that one search needs."""

import copy
import json
import re
import secrets
from importlib.resources import files
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.remote.release import Config
from raysearch.cluster.launch.sites import aws
from raysearch.cluster.launch.sites.cluster_setup import add_installation
from raysearch.errors import InputError
from raysearch.pipeline.execution.resources import Share
from raysearch.spec import Spec

CAN_STOP = ("aws", "azure", "gcp")
"""The providers that can stop a machine and keep its disk."""
SETUP_KEYS = (
    "docker",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
)
RAYS_DEFAULT_WORKERS = 2
STOP_TIMER = "[ ! -e ~/ray_bootstrap_config.yaml ] || sudo shutdown -h +180"
"""Stops a head, which alone has that file, after three hours. A job that starts cancels it."""


def read_cluster_file(path: Path) -> Config:
    """Read and checked with the libraries that the launcher itself uses."""
    import jsonschema  # type: ignore[import-untyped]
    import yaml  # type: ignore[import-untyped]

    if not path.is_file():
        raise InputError(f"{path}: no such cluster file.")
    schema = json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_bytes())
    try:
        config: Config = yaml.safe_load(path.read_bytes())
        jsonschema.validate(config, schema)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except jsonschema.ValidationError as error:
        raise InputError(f"{path}: {error.json_path}: {error.message[:300]}") from None
    if is_local(config):
        if not config["provider"].keys() >= {"head_ip", "worker_ips"}:
            raise InputError(f"{path}: the `local` provider needs `head_ip` and `worker_ips`.")
    elif config.get("head_node_type") not in config.get("available_node_types", {}):
        raise InputError(f"{path} needs `available_node_types`, with one that `head_node_type` names.")
    elif name := aws.type_without_key_name(config):
        raise InputError(
            f"{path} has `auth.ssh_private_key`, so the node type `{name}` needs that key's `KeyName` in its "
            "`node_config`. Or remove the key, and the launcher makes one."
        )
    return config


def is_local(config: Config) -> bool:
    return bool(config["provider"]["type"] == "local")


def is_spot(node_type: dict[str, Any]) -> bool:
    market = node_type["node_config"].get("InstanceMarketOptions", {})
    return bool(market.get("MarketType") == "spot")


def has_setup(config: Config) -> bool:
    return any(config.get(key) for key in SETUP_KEYS)


def head_keeps_files(config: Config) -> bool:
    """Whether they are still there once the job has released it."""
    if config.get("docker"):  # The launcher's containers are removed.
        return False
    if is_local(config):
        return True
    head = config["available_node_types"][config["head_node_type"]]
    return config["provider"]["type"] in CAN_STOP and not is_spot(head)


def has_stop_timer(config: Config) -> bool:
    return aws.is_aws(config) and not config.get("docker")


def mentions(config: Config, path: str) -> bool:
    """Whether the file names this path or a folder above it, as it would to mount it."""
    parts = {key: value for key, value in config.items() if key.endswith(("commands", "mounts", "docker"))}
    absolute_paths = re.findall(r"(?<![\w~./])/[\w.@+-][\w./@+-]*", json.dumps(parts))
    return any(Path(path).is_relative_to(folder) for folder in absolute_paths)


def with_gpu_setting(spec: Spec, config: Config) -> Spec:
    """`gpu: auto` cannot look at machines that do not exist yet, so it looks at the file."""
    if is_local(config) or spec.resources.gpu != "auto":
        return spec
    has_gpu = any(_share(config, name).gpu for name in config["available_node_types"])
    resources = spec.resources.model_copy(update={"gpu": float(has_gpu)})
    return spec.model_copy(update={"resources": resources})


def fitted(config: Config, spec: Spec, launch_id: str) -> Config:
    """A cluster of this run's own, since it is released with the run."""
    config = copy.deepcopy(config)
    config["auth_mode"] = "token"
    _make_paths_absolute(config)
    if is_local(config):
        # The launcher keeps its state under this name, and would trust that of an earlier launch.
        config["cluster_name"] += f"-{secrets.token_hex(4)}"
        config.setdefault("max_workers", len(config["provider"]["worker_ips"]))
        config["min_workers"] = config["max_workers"]
        return config
    config["cluster_name"] += f"-{launch_id}"
    config["provider"]["cache_stopped_nodes"] = False
    _keep_smallest_workers(config, spec)
    add_installation(config, spec)
    if has_stop_timer(config):  # The client may vanish while the head is set up. Workers come after that.
        config["setup_commands"].insert(0, STOP_TIMER)
    return config


def _make_paths_absolute(config: Config) -> None:
    """Later commands may be given in another folder."""
    mounts = config.get("file_mounts", {})
    config["file_mounts"] = {there: _absolute(here) for there, here in mounts.items()}
    auth = config.setdefault("auth", {})
    if auth.get("ssh_private_key"):
        auth["ssh_private_key"] = _absolute(auth["ssh_private_key"])


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _keep_smallest_workers(config: Config, spec: Spec) -> None:
    """The autoscaler takes whatever type fits the most waiting tasks, however large and dear it is."""
    kept = _smallest_worker_types(config, spec)
    total = 0
    for name, node_type in config["available_node_types"].items():
        node_type["max_workers"] = _max_workers_of(config, name) if name in kept else 0
        node_type["min_workers"] = min(node_type.get("min_workers", 0), node_type["max_workers"])
        total += node_type["max_workers"]
    config["max_workers"] = min(_max_workers(config), total)


def _smallest_worker_types(config: Config, spec: Spec) -> list[str]:
    """Those with the fewest GPUs that hold a whole trial or, if none does, those with the most."""
    cpus = 1 if spec.resources.cpu == "auto" else spec.resources.cpu
    request = Share(cpus, float(spec.resources.gpu))
    names = [name for name in config["available_node_types"] if _max_workers_of(config, name)]
    shares = {name: _share(config, name) for name in names}
    fitting = {name: share for name, share in shares.items() if share.fits(request)}
    if not fitting:
        if _share(config, config["head_node_type"]).fits(request):
            return []
        offers = ", ".join(f"{name} has {share}" for name, share in shares.items()) or "it has no workers"
        raise InputError(f"Each trial asks for {request}, which no node type can give: {offers}.")

    holding_a_trial = [share for share in fitting.values() if share.fits(request) >= spec.most_devices]
    if holding_a_trial:
        gpus = min(share.gpu for share in holding_a_trial)
    else:
        gpus = max(share.gpu for share in fitting.values())
    return [name for name, share in fitting.items() if share.gpu == gpus]


def _share(config: Config, name: str) -> Share:
    node_type = config["available_node_types"][name]
    resources = node_type.get("resources", {})
    if "CPU" not in resources and node_type.get("max_workers", 1):
        raise InputError(f"The node type `{name}` needs `resources`, such as {{CPU: 8, GPU: 1}}.")
    return Share(resources.get("CPU", 0), resources.get("GPU", 0))


def _max_workers(config: Config) -> int:
    return int(config.get("max_workers", RAYS_DEFAULT_WORKERS))


def _max_workers_of(config: Config, name: str) -> int:
    default = 0 if name == config["head_node_type"] else _max_workers(config)
    given = int(config["available_node_types"][name].get("max_workers", default))
    return min(given, _max_workers(config))
