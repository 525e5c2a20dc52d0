"""From the user's file for Ray's launcher to the cluster that one search needs."""

import copy
import json
import re
import secrets
import shlex
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.checks import head_extras
from raysearch.cluster.launch.remote.release import Config
from raysearch.errors import InputError
from raysearch.pipeline.execution.resources import Share
from raysearch.spec import Spec

PRICE = "dollars-per-hour"
"""The label of a node type that gives its price."""
SOURCE = "~/raysearch-source"
CAN_STOP = ("aws", "azure", "gcp")
"""The providers that can stop a machine and keep its disk."""
UNCLAIMED_MINUTES = 180
"""A head on AWS stops itself after this long, unless a job has started on it."""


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
    return config


def is_local(config: Config) -> bool:
    return bool(config["provider"]["type"] == "local")


def has_setup(config: Config) -> bool:
    keys = (
        "docker",
        "initialization_commands",
        "setup_commands",
        "head_setup_commands",
        "worker_setup_commands",
    )
    return any(config.get(key) for key in keys)


def head_keeps_files(config: Config) -> bool:
    """Whether they are still there once the job has released it. The launcher's containers are removed."""
    if config.get("docker") or is_local(config):
        return not config.get("docker")
    head = config["available_node_types"][config["head_node_type"]]
    return config["provider"]["type"] in CAN_STOP and not _is_spot(head)


def has_stop_timer(config: Config) -> bool:
    return config["provider"]["type"] == "aws" and not config.get("docker")


def mentions(config: Config, path: str) -> bool:
    """Whether the file names this path or a folder above it, as it would to mount it."""
    parts = {key: own for key, own in config.items() if key.endswith(("commands", "mounts", "docker"))}
    named = re.findall(r"(?<![\w~./])/[\w.@+-][\w./@+-]*", json.dumps(parts))
    return any(Path(path).is_relative_to(each) for each in named)


def with_gpu_setting(spec: Spec, config: Config) -> Spec:
    """`gpu: auto` cannot look at machines that do not exist yet, so it looks at the file."""
    if is_local(config) or spec.resources.gpu != "auto":
        return spec
    has_gpu = any(_share(name, kind).gpu for name, kind in config["available_node_types"].items())
    return spec.model_copy(update={"resources": spec.resources.model_copy(update={"gpu": float(has_gpu)})})


def fitted(config: Config, spec: Spec, launch_id: str) -> Config:
    """A cluster of this run's own, since it is released with the run."""
    config = {"auth": {}} | copy.deepcopy(config) | {"auth_mode": "token"}
    # Later commands may be given in another folder.
    config["file_mounts"] = {there: _absolute(here) for there, here in config.get("file_mounts", {}).items()}
    if key := config["auth"].get("ssh_private_key"):
        config["auth"]["ssh_private_key"] = _absolute(key)
    if is_local(config):
        workers = config.get("max_workers", len(config["provider"]["worker_ips"]))
        # The launcher keeps its state under this name, and would trust that of an earlier launch.
        name = f"{config['cluster_name']}-{secrets.token_hex(4)}"
        return config | {"cluster_name": name, "min_workers": workers, "max_workers": workers}
    config["cluster_name"] += f"-{launch_id}"
    config["provider"]["cache_stopped_nodes"] = False
    _keep_smallest_workers(config, spec)
    _install_raysearch(config, spec)
    return config


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _share(name: str, kind: dict[str, Any]) -> Share:
    if "CPU" not in (resources := kind.get("resources", {})) and kind.get("max_workers", 1):
        raise InputError(f"The node type `{name}` needs `resources`, such as {{CPU: 8, GPU: 1}}.")
    return Share(resources.get("CPU", 0), resources.get("GPU", 0))


def _keep_smallest_workers(config: Config, spec: Spec) -> None:
    """The autoscaler takes whatever type fits the most waiting tasks, however large and dear it is."""
    kinds, head, resources = config["available_node_types"], config["head_node_type"], spec.resources
    request = Share(1 if resources.cpu == "auto" else resources.cpu, float(resources.gpu))
    shares = {name: _share(name, kind) for name, kind in kinds.items() if _most(config, name)}
    fitting = {name: share for name, share in shares.items() if share.fits(request)}
    if not fitting and not _share(head, kinds[head]).fits(request):
        offers = ", ".join(f"{name} has {share}" for name, share in shares.items()) or "it has no workers"
        raise InputError(f"Each trial asks for {request}, which no node type can give: {offers}.")
    whole = [share.gpu for share in fitting.values() if share.fits(request) >= spec.most_devices]
    gpus = min(whole) if whole else max((share.gpu for share in fitting.values()), default=0)
    for name, kind in kinds.items():
        is_kept = name in fitting and fitting[name].gpu == gpus
        kind["max_workers"] = _most(config, name) if is_kept else 0
        kind["min_workers"] = min(kind.get("min_workers", 0), kind["max_workers"])
    config["max_workers"] = min(_most_in_all(config), sum(kind["max_workers"] for kind in kinds.values()))


def _most_in_all(config: Config) -> int:
    return int(config.get("max_workers", 2))  # Ray's default.


def _most(config: Config, name: str) -> int:
    default = 0 if name == config["head_node_type"] else _most_in_all(config)
    return min(int(config["available_node_types"][name].get("max_workers", default)), _most_in_all(config))


def _install_raysearch(config: Config, spec: Spec) -> None:
    """The nodes get this machine's raysearch, and its versions of the libraries that the spec needs."""
    config["file_mounts"][f"{SOURCE}/raysearch"] = str(files("raysearch"))
    config["rsync_exclude"] = [*config.get("rsync_exclude", ()), "**/__pycache__"]
    own = [line for line in metadata.requires("raysearch") or () if "extra ==" not in line]
    config["setup_commands"] = [
        *config.get("setup_commands", ()),
        _pip_install([*own, *spec.extra_libraries]),
        f"""echo {SOURCE} > "$(python -c 'import site; print(site.getsitepackages()[0])')/raysearch.pth\"""",
    ]
    if extras := [*head_extras(spec), *(["boto3"] if config["provider"]["type"] == "aws" else [])]:
        config["head_setup_commands"] = [*config.get("head_setup_commands", ()), _pip_install(extras)]
    if has_stop_timer(config):  # The client may vanish while the head is set up. Workers come after that.
        timer = f"[ ! -e ~/ray_bootstrap_config.yaml ] || sudo shutdown -h +{UNCLAIMED_MINUTES}"
        config["setup_commands"].insert(0, timer)


def _pip_install(requirements: list[str]) -> str:
    def pinned(requirement: str) -> str:
        named = re.match(r"([\w.-]+)(\[.*?\])?", requirement)
        assert named
        try:
            return f"{named[0]}=={metadata.version(named[1]).partition('+')[0]}"
        except metadata.PackageNotFoundError:
            return requirement

    return shlex.join(["python", "-m", "pip", "install", *map(pinned, requirements)])


def describe(config: Config) -> str:
    """The most machines that can run at once, and the most that they can cost."""
    if is_local(config):
        provider = config["provider"]
        addresses = [provider["head_ip"], *provider["worker_ips"][: config["max_workers"]]]
        return f"Machines: {', '.join(addresses)}."
    kinds, head = config["available_node_types"], config["head_node_type"]
    workers = {name: kind["max_workers"] for name, kind in kinds.items() if kind["max_workers"]}
    listed = " and ".join(f"up to {count} × {_type(name, kinds[name])}" for name, count in workers.items())
    text = f"Machines: at most {1 + config['max_workers']}. The head is {_type(head, kinds[head])}"
    text += f", and the workers are {listed}." if workers else "."
    if unpriced := [name for name in (head, *workers) if PRICE not in kinds[name].get("labels", {})]:
        return f"{text}\nTheir cost is not known: give the node type `{unpriced[0]}` the label {PRICE}."
    dearest = sorted(
        (_price(kinds[name]) for name, count in workers.items() for _ in range(count)), reverse=True
    )
    most = _price(kinds[head]) + sum(dearest[: config["max_workers"]])
    return f"{text}\nAt the file's prices they cost at most ${most:,.2f} an hour, without disks and traffic."


def _type(name: str, kind: dict[str, Any]) -> str:
    return f"{kind['node_config'].get('InstanceType', name)}{' (spot)' if _is_spot(kind) else ''}"


def _is_spot(kind: dict[str, Any]) -> bool:
    return bool(kind["node_config"].get("InstanceMarketOptions", {}).get("MarketType") == "spot")


def _price(kind: dict[str, Any]) -> float:
    try:
        return float(kind["labels"][PRICE])
    except ValueError:
        raise InputError(f'The label {PRICE} should be a number in quotes, such as "1.21".') from None
