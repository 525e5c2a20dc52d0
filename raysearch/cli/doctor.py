"""The command that examines machines."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from raysearch.cli.options import Json

if TYPE_CHECKING:
    from raysearch.cluster.doctor.diagnosis import Diagnosis
    from raysearch.cluster.doctor.examination import Examination


def doctor(
    address: Annotated[
        str | None, Option(help="A running Ray: host:port, or auto. By default, this machine alone.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try each node's devices, and say what to change. Takes about a minute."""
    from raysearch.cluster.doctor.diagnosis import diagnose

    diagnoses = diagnose(address)
    show_diagnoses(diagnoses, as_json)
    if any(diagnosis.advice for diagnosis in diagnoses):
        raise typer.Exit(1)


def show_diagnoses(diagnoses: "list[Diagnosis]", as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(diagnosis) for diagnosis in diagnoses], indent=2))
        return
    for diagnosis in diagnoses:
        print(diagnosis.node)
        for label, text in _facts(diagnosis.examination) if diagnosis.examination else [("Not examined", "")]:
            print(f"  {label:15}{text}")
        print()
    changes: list[str] = []
    for diagnosis in diagnoses:
        changes += [f"- On {diagnosis.node}: {sentence}" for sentence in diagnosis.advice]
    if changes:
        print("What to change:", *changes, sep="\n")
    else:
        print("Nothing to change.")


def _facts(examination: "Examination") -> Iterator[tuple[str, str]]:
    from raysearch.cluster.doctor.examination import SPEED_MODEL

    machine = examination.machine
    gpus = examination.gpus
    yield "System", f"{machine.system}, {machine.cpus} CPU"
    yield "Versions", ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    cards = (
        ", ".join(f"{gpus.count(name)} × {name}" for name in dict.fromkeys(gpus)) or "none that torch can use"
    )
    yield "GPUs", f"{cards}; NVIDIA driver {machine.driver or 'not loaded'}"
    yield "Free disk", f"{_size(machine.free_bytes)} temporary, {_size(examination.cache_free_bytes)} cache"
    yield "Shared memory", _size(machine.shared_memory_bytes)
    for kind in dict.fromkeys(check.kind for check in examination.checks):
        sound = [not check.problem for check in examination.checks if check.kind == kind]
        outcome = "agree with the CPU" if gpus else "run on the CPU"
        yield f"{kind.capitalize()}s", f"{sum(sound)} of {len(sound)} {outcome}"
    if speed := examination.images_per_second:
        place = f"on {examination.device} in {examination.precision}"
        yield "Speed", f"{speed:,.0f} images/s, training {SPEED_MODEL} at 32 px {place}"


def _size(count: int | None) -> str:
    return "unknown" if count is None else f"{count / 2**30:,.1f} GiB"
