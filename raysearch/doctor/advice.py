"""What to change on a machine, in sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from raysearch.doctor.machine import Machine

if TYPE_CHECKING:
    from raysearch.doctor.examination import Examination

ENOUGH_DISK, ENOUGH_SHARED_MEMORY = 5 * 2**30, 2**30


def other_versions(machine: Machine, here: Machine) -> Iterator[str]:
    """A build for CPUs and one for CUDA count as the same version, since a head needs no GPU."""
    for name, own in here.versions.items():
        theirs = machine.versions.get(name, "missing")
        if name != "python" and theirs.partition("+")[0] != own.partition("+")[0]:
            yield f"{name} is {theirs} there and {own} here. Install the same version on every node."


def little_shared_memory(machine: Machine) -> Iterator[str]:
    if (size := machine.shared_memory_bytes) is not None and size < ENOUGH_SHARED_MEMORY:
        yield (
            f"/dev/shm holds only {size / 2**20:,.0f} MiB. Ray keeps the images there, and GPUs talk "
            "through it. Start the container with --shm-size=8g, or mount an emptyDir of medium Memory."
        )


def advice(examination: "Examination", here: Machine) -> Iterator[str]:
    machine = examination.machine
    yield from other_versions(machine, here)
    yield from (f"{problem}." for problem in examination.gpu_problems)
    if examination.cache_problem:
        yield f"The cache cannot be written ({examination.cache_problem}). Set RAYSEARCH_CACHE."
    for place, free in (("TMPDIR", machine.free_bytes), ("RAYSEARCH_CACHE", examination.cache_free_bytes)):
        if free is not None and free < ENOUGH_DISK:
            yield f"Only {free / 2**30:.1f} GiB are free where {place} points. Point it at a larger disk."
    yield from little_shared_memory(machine)
    for check in examination.checks:
        if check.problem:
            yield f"Do not use the {check.kind} {check.name} on {examination.device}: {check.problem}."
