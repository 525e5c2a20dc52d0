"""`raysearch doctor`: this machine, or each node of a cluster."""

import io
from dataclasses import dataclass

from raysearch.doctor.advice import advice
from raysearch.doctor.examination import Examination, examine
from raysearch.doctor.machine import this_machine


@dataclass(frozen=True)
class Diagnosis:
    node: str
    examination: Examination | None
    advice: list[str]


def diagnose(address: str | None) -> list[Diagnosis]:
    here = this_machine()
    found = _examine_cluster(address) if address else {here.host: examine(None)}
    return [
        Diagnosis(node, None, [own])
        if isinstance(own, str)
        else Diagnosis(node, own, list(advice(own, here)))
        for node, own in found.items()
    ]


def _examine_cluster(address: str) -> dict[str, Examination | str]:
    from raysearch.cluster.session import ray_session

    with ray_session(address, io.StringIO()):
        from raysearch.cluster.doctor import examine_nodes

        return examine_nodes()
