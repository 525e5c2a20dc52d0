"""What a search asks of Slurm, where the user's own options for `sbatch` leave it open."""

import argparse
import math
import os
from collections.abc import Sequence

from raysearch.cluster.launch.sites.base import Request
from raysearch.errors import InputError
from raysearch.spec import Spec

SPARE_MINUTES = 5
"""Slurm's own limit is this much later than --max-hours, so that the driver can stop cleanly."""
NODE_GIGABYTES = 4
"""An allowance for Ray, the driver and the resident images."""
CPU_TRIAL_GIGABYTES = 4
GPU_TRIAL_GIGABYTES = 8
"""Allowances for one of a trial's processes. One on a GPU also holds CUDA and the batches that wait."""
READ_OPTIONS = {
    ("--clusters", "--cluster", "-M"): "SBATCH_CLUSTERS",
    ("--cpus-per-task", "-c"): None,
    ("--cpus-per-gpu",): "SBATCH_CPUS_PER_GPU",
    ("--gpus", "-G"): "SBATCH_GPUS",
    ("--gpus-per-node",): "SBATCH_GPUS_PER_NODE",
    ("--gpus-per-socket",): None,
    ("--gpus-per-task",): "SBATCH_GPUS_PER_TASK",
    ("--gres",): "SBATCH_GRES",
    ("--mem",): "SBATCH_MEM_PER_NODE",
    ("--mem-per-cpu",): "SBATCH_MEM_PER_CPU",
    ("--mem-per-gpu",): "SBATCH_MEM_PER_GPU",
}
"""The options that matter here, each with the variable that also sets it. From sbatch(1)."""
SHARED_NODES = ("user", "mcs", "oversubscribe")
"""The values of `--exclusive` with which a job still gets only the CPUs that it asks for."""


def read_options(words: Sequence[str]) -> argparse.Namespace:
    """Those in `READ_OPTIONS` and `--exclusive`, as text. One that is not given is None."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for names, variable in READ_OPTIONS.items():
        parser.add_argument(*names, default=os.environ.get(variable) if variable else None)
    parser.add_argument("--exclusive", nargs="?", const="", default=os.environ.get("SBATCH_EXCLUSIVE"))
    try:
        return parser.parse_known_args(words)[0]
    except argparse.ArgumentError as error:
        raise InputError(f"The options for sbatch: {error}.") from None


def sbatch_defaults(spec: Spec, request: Request) -> list[str]:
    """Room for a trial on each node. The user's options come after these, and so replace them."""
    given = read_options(request.sbatch_options)
    resources = spec.resources
    devices_per_node = math.ceil(spec.most_devices / request.nodes)
    options = [f"--nodes={request.nodes}", "--ntasks-per-node=1", "--requeue", "--no-kill"]
    if resources.cpu != "auto" and not given.cpus_per_gpu:
        options.append(f"--cpus-per-task={math.ceil(resources.cpu * devices_per_node)}")
    if resources.gpu not in ("auto", 0) and not _gpus_per_node(given, request.nodes) and not given.gres:
        options.append(f"--gpus-per-node={devices_per_node}")
    if request.max_hours:
        options.append(f"--time={math.ceil(60 * request.max_hours) + SPARE_MINUTES}")
    return options


def memory_option(spec: Spec, request: Request) -> str | None:
    """Memory for as many trials as a node's CPUs or GPUs hold.

    None if the user has asked for memory, or for whole nodes.
    """
    asked = read_options([*sbatch_defaults(spec, request), *request.sbatch_options])
    if asked.mem or asked.mem_per_cpu or asked.mem_per_gpu:
        return None
    if asked.exclusive is not None and asked.exclusive not in SHARED_NODES:
        return None
    resources = spec.resources
    gpus = _gpus_per_node(asked, request.nodes)
    if gpus and resources.gpu != 0:
        gpus_per_process = 1 if resources.gpu == "auto" else resources.gpu
        processes = gpus * math.floor(1 / gpus_per_process)
        gigabytes_per_process = GPU_TRIAL_GIGABYTES
    else:
        cpus_per_process = 1 if resources.cpu == "auto" else resources.cpu
        processes = math.floor(_count(asked.cpus_per_task or "1") / cpus_per_process)
        processes = min(processes, spec.trial_count * spec.most_devices)
        gigabytes_per_process = CPU_TRIAL_GIGABYTES
    return f"--mem={NODE_GIGABYTES + max(processes, 1) * gigabytes_per_process}G"


def _gpus_per_node(options: argparse.Namespace, nodes: int) -> int:
    """There is one task to a node. `--gpus` alone counts those of the whole job."""
    per_node = options.gpus_per_node or options.gpus_per_task or options.gpus_per_socket
    if per_node:
        return _count(per_node)
    if options.gpus:
        return math.ceil(_count(options.gpus) / nodes)
    resources = (options.gres or "").split(",")
    return sum(_count(resource) for resource in resources if resource.startswith("gpu"))


def _count(value: str) -> int:
    """Of `4`, `a100:4` or `a100:3,v100:1`. A name without a number counts as one."""
    endings = [part.rpartition(":")[2] for part in value.split(",")]
    return sum(int(ending) if ending.isdecimal() else 1 for ending in endings)
