"""`raysearch doctor`: examining this machine or each node of a cluster, and saying what to change."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from raysearch.cluster.doctor.examination import Examination, examine
from raysearch.cluster.doctor.machine import Machine, little_shared_memory, other_versions, this_machine

ENOUGH_DISK = 5 * 2**30


@dataclass(frozen=True)
class Diagnosis:
    """One node's examination, or None if it gave no answer, and what to change there."""

    node: str
    examination: Examination | None
    advice: list[str]


def diagnose(address: str | None) -> list[Diagnosis]:
    """Examine each node of the Ray at `address`, or this machine if there is none."""
    here = this_machine()
    answers = _examine_cluster(address) if address else {here.host: examine(None)}
    diagnoses = []
    for node, answer in answers.items():
        if isinstance(answer, str):  # Why it has no examination.
            diagnoses.append(Diagnosis(node, None, [answer]))
        else:
            diagnoses.append(Diagnosis(node, answer, list(advice(answer, here))))
    return diagnoses


def _examine_cluster(address: str) -> dict[str, Examination | str]:
    from raysearch.cluster.session import ray_session

    with ray_session(address, io.StringIO()):
        from raysearch.cluster.doctor.nodes import examine_nodes

        return examine_nodes()


def advice(examination: Examination, here: Machine) -> Iterator[str]:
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
