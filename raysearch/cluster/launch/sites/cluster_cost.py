"""The most machines that a cluster file can start, and the most that they can cost."""

from typing import Any

from raysearch.cluster.launch.remote.release import Config
from raysearch.cluster.launch.sites.cluster_file import is_local, is_spot
from raysearch.errors import InputError

PRICE = "dollars-per-hour"
"""The label of a node type that gives its price."""


def describe(config: Config) -> str:
    """For a file that has been `fitted`."""
    if is_local(config):
        provider = config["provider"]
        addresses = [provider["head_ip"], *provider["worker_ips"][: config["max_workers"]]]
        return f"Machines: {', '.join(addresses)}."
    return f"{_machines_sentence(config)}\n{_cost_sentence(config)}"


def _machines_sentence(config: Config) -> str:
    head = _machine_name(config, config["head_node_type"])
    sentence = f"Machines: at most {1 + config['max_workers']}. The head is {head}"
    workers = [f"up to {count} × {_machine_name(config, name)}" for name, count in _workers(config).items()]
    if workers:
        sentence += f", and the workers are {' and '.join(workers)}"
    return f"{sentence}."


def _cost_sentence(config: Config) -> str:
    node_types = config["available_node_types"]
    head = config["head_node_type"]
    for name in (head, *_workers(config)):
        if PRICE not in node_types[name].get("labels", {}):
            return f"Their cost is not known: give the node type `{name}` the label {PRICE}."
    worker_prices = []
    for name, count in _workers(config).items():
        worker_prices += [_price(node_types[name])] * count
    dearest = sorted(worker_prices, reverse=True)[: config["max_workers"]]
    total = _price(node_types[head]) + sum(dearest)
    return f"At the file's prices they cost at most ${total:,.2f} an hour, without disks and traffic."


def _workers(config: Config) -> dict[str, int]:
    """The most workers of each node type that may have any."""
    counts = {name: node_type["max_workers"] for name, node_type in config["available_node_types"].items()}
    return {name: count for name, count in counts.items() if count}


def _machine_name(config: Config, name: str) -> str:
    node_type = config["available_node_types"][name]
    instance_type: str = node_type["node_config"].get("InstanceType", name)
    return f"{instance_type} (spot)" if is_spot(node_type) else instance_type


def _price(node_type: dict[str, Any]) -> float:
    try:
        return float(node_type["labels"][PRICE])
    except ValueError:
        raise InputError(f'The label {PRICE} should be a number in quotes, such as "1.21".') from None
