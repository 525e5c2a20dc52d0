"""What `raysearch doctor` prints."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from raysearch.cluster.doctor.diagnosis import Diagnosis
from raysearch.cluster.doctor.examination import SPEED_MODEL, Examination


def show_diagnoses(diagnoses: list[Diagnosis], as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(each) for each in diagnoses], indent=2))
        return
    for each in diagnoses:
        print(each.node)
        for label, text in _facts(each.examination) if each.examination else [("Not examined", "")]:
            print(f"  {label:15}{text}")
        print()
    changes = [f"- On {each.node}: {sentence}" for each in diagnoses for sentence in each.advice]
    print(*(["What to change:", *changes] if changes else ["Nothing to change."]), sep="\n")


def _facts(examination: Examination) -> Iterator[tuple[str, str]]:
    machine, gpus = examination.machine, examination.gpus
    yield "System", f"{machine.system}, {machine.cpus} CPU"
    yield "Versions", ", ".join(f"{name} {own}" for name, own in machine.versions.items())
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
