"""What each trial asks of the cluster, and whether any node can give it."""

import math
from dataclasses import dataclass

from raysearch.errors import InputError
from raysearch.spec.search import Resources

MAX_AUTO_THREADS = 8
"""For a trial that trains on CPUs. A GPU's trial takes its whole share of the node, to decode images."""
MAX_TRIALS_PER_GPU = 4
USABLE_MEMORY = 0.8


@dataclass(frozen=True)
class Share:
    """CPUs and GPUs: those of a node, or those of one of a trial's devices."""

    cpu: float
    gpu: float

    def fits(self, request: "Share") -> int:
        """How many such trials run here at once. A fraction never spans two GPUs."""
        on_cpus = math.floor(self.cpu / request.cpu + 1e-9)
        if not request.gpu:
            return on_cpus
        on_one_gpu = math.floor(1 / request.gpu + 1e-9)
        return min(on_cpus, int(self.gpu) * on_one_gpu)

    def times(self, devices: int) -> str:
        return f"{devices} × ({self})" if devices > 1 else str(self)

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU" + (f" and {self.gpu:g} GPU" if self.gpu else "")


@dataclass(frozen=True)
class Capacity:
    """The CPUs and GPUs that a cluster has, and those that it may get."""

    nodes: dict[str, Share]
    """The nodes that are alive, by id."""
    launchable: list[Share]
    """The nodes that an autoscaler may add."""

    def slots(self, request: Share) -> int:
        return sum(node.fits(request) for node in self.nodes.values())

    def __str__(self) -> str:
        kinds = list(self.nodes.values())
        return ", ".join(f"{kinds.count(kind)} × ({kind})" for kind in dict.fromkeys(kinds))


def awaited(settings: Resources, nodes: dict[str, Share]) -> list[Share]:
    """With `wait_for_nodes`: more nodes like those that fit a trial, or else the smallest that would."""
    if not settings.wait_for_nodes:
        return []
    smallest = Share(1 if settings.cpu == "auto" else settings.cpu, float(bool(settings.gpu)))
    fitting = [node for node in dict.fromkeys(nodes.values()) if node.fits(smallest)]
    return fitting or [smallest]


def request_for(settings: Resources, capacity: Capacity, trials: int, devices: int = 1) -> Share:
    """What each of a trial's `devices` gets, with `auto` resolved.

    `trials` counts the whole search, so that a resumed run keeps its thread count.
    """
    kinds = [*capacity.nodes.values(), *capacity.launchable]
    if settings.gpu == "auto" and capacity.launchable:
        raise InputError(
            "On an autoscaling cluster, set `resources.gpu`: 1, a fraction, or 0 for CPUs alone."
        )
    gpu = float(any(kind.gpu for kind in kinds)) if settings.gpu == "auto" else settings.gpu
    if settings.cpu != "auto":
        cpu = settings.cpu
    elif gpu:
        shares = [kind.cpu / kind.gpu * gpu for kind in kinds if kind.gpu and kind.cpu]
        cpu = _whole(min(shares, default=1))
    else:
        smallest_node = min((kind.cpu for kind in kinds if kind.cpu), default=1)
        all_cpus = sum(node.cpu for node in capacity.nodes.values())
        even_share = all_cpus / (max(trials, 1) * devices)
        cpu = _whole(max(min(even_share, smallest_node, MAX_AUTO_THREADS), 1))
    request = Share(cpu, gpu)
    more = "".join(f", and can add ({kind})" for kind in dict.fromkeys(capacity.launchable))
    if not any(kind.fits(request) for kind in kinds):
        raise InputError(
            f"Each trial asks for {request}, which no node can give: the cluster has {capacity}{more}. "
            "Change `resources.cpu` or `resources.gpu`, or set `resources.wait_for_nodes` if more will join."
        )
    if devices > 1 and 0 < gpu < 1:
        raise InputError("`train.devices` needs whole GPUs. Set `resources.gpu` to 1.")
    if not settings.wait_for_nodes:
        room = sum(kind.fits(request) for kind in kinds)
        check_devices(
            devices, room, f"there is room for {room} of {request}: the cluster has {capacity}{more}"
        )
    return request


def check_devices(devices: int, room: int, reason: str) -> None:
    if devices > room:
        raise InputError(
            f"train.devices is {devices}, and {reason}. Lower it, and raise `train.accumulate` by the same "
            "factor to keep each device's use of memory."
        )


def packed_fraction(memory_share: float) -> float:
    """The fraction of a GPU to ask for, when a trial needs this share of its memory."""
    together = min(max(int(USABLE_MEMORY / memory_share), 1), MAX_TRIALS_PER_GPU)
    return math.floor(100 / together) / 100


def _whole(cpus: float) -> float:
    """Rounded down to whole CPUs or, below one, to hundredths."""
    return math.floor(cpus + 1e-9) or math.floor(cpus * 100) / 100
