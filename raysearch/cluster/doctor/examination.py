"""Trying a machine: its cards, its cache, every exercise against the CPU's answer, and its speed."""

import shutil
import tempfile
import time
from dataclasses import dataclass

import torch

from raysearch.attacks.modes import exact_convolutions
from raysearch.cluster.doctor.exercises import Exercise, exercises, made_up_data
from raysearch.cluster.doctor.machine import Machine, this_machine
from raysearch.data.cache import cache_folder
from raysearch.hardware import Hardware, describe_error, gpu_problem
from raysearch.spec import Configuration
from raysearch.spec.recipe import Model, Train
from raysearch.training.trainer import Trainer

CPU = torch.device("cpu")
SPEED_MODEL = "resnet18"
SPEED_SECONDS = 3.0


@dataclass(frozen=True)
class Check:
    """How one exercise went on a device."""

    kind: str
    name: str
    difference: float | None
    """From the CPU's answer. None on a CPU, or if there is no answer."""
    problem: str | None = None


@dataclass(frozen=True)
class Examination:
    """All that `doctor` found on one machine."""

    machine: Machine
    gpus: list[str]
    """The names of those that work."""
    gpu_problems: list[str]
    cache_free_bytes: int | None
    cache_problem: str | None
    device: str
    """Where the exercises ran: on the first GPU that works, or else on the CPU."""
    precision: str
    checks: list[Check]
    images_per_second: float | None
    """Training `SPEED_MODEL` at 32 px, 128 images a step."""


def examine(gpus: int | None) -> Examination:
    """`gpus` is how many Ray counts here. With None, as many as the driver shows."""
    machine = this_machine()
    if gpus is None:
        gpus = torch.cuda.device_count()
        if machine.driver is not None:  # There is a card, even if torch sees none.
            gpus = max(gpus, 1)
    problems = {index: gpu_problem(index) for index in range(gpus)}
    working = [index for index, problem in problems.items() if not problem]
    device = CPU
    if working:
        torch.cuda.set_device(working[0])
        device = torch.device("cuda")
    hardware = Hardware(device, torch.get_num_threads())
    with exact_convolutions():
        checks = [check(exercise, hardware.device) for exercise in exercises()]
    can_train = not any(result.problem for result in checks if result.name in ("sgd", "mixed precision"))
    cache_free_bytes, cache_problem = _try_cache()
    return Examination(
        machine=machine,
        gpus=[torch.cuda.get_device_name(index) for index in working],
        gpu_problems=[f"GPU {index} cannot be used: {cause}" for index, cause in problems.items() if cause],
        cache_free_bytes=cache_free_bytes,
        cache_problem=cache_problem,
        device=hardware.name,
        precision=str(hardware.dtype("auto")).removeprefix("torch."),
        checks=checks,
        images_per_second=_images_per_second(hardware) if can_train else None,
    )


def check(exercise: Exercise, device: torch.device) -> Check:
    kind = exercise.kind
    name = exercise.name
    try:
        answer = exercise.answer(device).cpu()
        expected = None if device == CPU else exercise.answer(CPU)
    except Exception as error:
        return Check(kind, name, None, f"it fails with {describe_error(error).rstrip('.')}")
    if not answer.isfinite().all():
        return Check(kind, name, None, "its answer is not finite")
    if expected is None:
        return Check(kind, name, None)
    difference = float((answer - expected).abs().mean())
    if difference <= exercise.tolerance:
        return Check(kind, name, difference)
    problem = f"its answer is {difference:.2g} from the CPU's, where {exercise.tolerance:.2g} is allowed"
    return Check(kind, name, difference, problem)


def _try_cache() -> tuple[int | None, str | None]:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()):
            return shutil.disk_usage(cache_folder()).free, None
    except OSError as error:
        return None, str(error)


def _images_per_second(hardware: Hardware) -> float:
    torch.backends.cudnn.benchmark = True
    data = made_up_data(128 if hardware.device == CPU else 2560)
    trainer = Trainer(Configuration(model=Model(name=SPEED_MODEL), train=Train(lr=0.001)), 0, data, hardware)
    trainer.run_epoch()  # Warms up.
    started = time.perf_counter()
    images = 0
    while time.perf_counter() - started < SPEED_SECONDS:
        trainer.run_epoch()
        images += len(data.train)
    return images / (time.perf_counter() - started)
