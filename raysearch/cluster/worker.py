"""What runs in Ray's workers."""

import atexit
import os
import shutil
import tempfile
import time
import traceback
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
import torch

from raysearch.cluster.probe import unreachable
from raysearch.cluster.session import REAL_HOME
from raysearch.errors import StorageError
from raysearch.evaluation import Bench
from raysearch.spec import Configuration, code
from raysearch.spec.evaluations import Evaluation, Job
from raysearch.spec.trial import Trial
from raysearch.store.records import Epoch
from raysearch.store.run import MANIFEST
from raysearch.training.hardware import Hardware, describe_error
from raysearch.training.memory import memory_share

REPORT_SECONDS = 2.0
"""Each report waits for the driver, so short epochs are not all reported."""


@dataclass(frozen=True)
class Handle:
    """Leads a worker to the run's materials in the object store."""

    materials: "ray.ObjectRef[Any]"
    threads: int


@lru_cache(maxsize=1)
def _bench(handle: Handle) -> Bench:
    """A reused worker keeps this, and with it the images on its device."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]
    materials = ray.get(handle.materials)
    if problem := unreachable(materials.streamed):  # A node that joined after the others were probed.
        raise StorageError(f"Node {ray.util.get_node_ip_address()} {problem.removesuffix('.')}")
    if materials.sources:
        folder = tempfile.mkdtemp(prefix="raysearch-code")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        code.install(materials.sources, Path(folder))
    torch.set_num_threads(handle.threads)
    torch.backends.cudnn.benchmark = True
    # A worker that was given no GPU may still see them all.
    device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
    return Bench(materials, Hardware(torch.device(device), handle.threads))


def _open(handle: Handle) -> Bench:
    bench = _bench(handle)
    if not bench.materials.folder.exists(MANIFEST):  # A node that joined after the storage was probed.
        raise StorageError(
            f"Node {ray.util.get_node_ip_address()} cannot see {bench.materials.folder.location}"
        )
    return bench


def _failure(error: Exception) -> dict[str, Any]:
    """An error in the work itself is returned, not raised: Ray's retries are for lost workers only."""
    traceback.print_exception(error)
    if isinstance(error, torch.AcceleratorError):
        os._exit(1)  # CUDA stays broken in this process, which would fail every later trial too.
    is_storage = isinstance(error, StorageError)
    return {"error": str(error) if is_storage else describe_error(error), "storage": is_storage}


@dataclass(frozen=True)
class Assignment:
    """A Tune trial's config. Tune would search the values of a dict for axes of its own."""

    trial: Trial
    rungs: tuple[int, ...]

    def __repr__(self) -> str:
        return self.trial.trial_id


def run_trial(config: dict[str, Assignment], handle: Handle, evaluations: list[Evaluation]) -> dict[str, Any]:
    from ray import tune

    assignment, reported = config["assignment"], time.monotonic()

    def on_epoch(history: list[Epoch]) -> None:
        nonlocal reported
        if history[-1].accuracy is not None or time.monotonic() - reported >= REPORT_SECONDS:
            result = {"epoch": len(history), "pace": history[-1].seconds}
            tune.report(result if history[-1].accuracy is None else result | {"history": history})
            reported = time.monotonic()

    try:
        bench = _open(handle)
        damaged = bench.complete(assignment.trial, evaluations, rungs=assignment.rungs, on_epoch=on_epoch)
    except Exception as error:
        return {"ended": True, **_failure(error)}
    return {
        "ended": True,
        "damaged": damaged,
        "gpu_unused": bool(ray.get_gpu_ids()) and bench.hardware.name == "cpu",
    }


def run_job(handle: Handle, job: Job) -> dict[str, Any]:
    try:
        _open(handle).perform(job)
    except Exception as error:
        return _failure(error)
    return {}


def measure_memory(handle: Handle, configurations: list[Configuration]) -> float:
    """The share of its GPU's memory that the hungriest of these trials needs."""
    bench = _bench(handle)
    materials = bench.materials
    return max(
        memory_share(materials.spec.model, each, materials.data, bench.hardware) for each in configurations
    )
