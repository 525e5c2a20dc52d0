"""Whether torch can compute on this machine's GPUs."""

import re
import warnings

import torch

from raysearch.errors import GpuError

DRIVERS = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA, from the CUDA Toolkit's release notes."""


def usable_gpu_count() -> int:
    """0 unless every visible card is new enough. Takes no memory on any of them."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return 0 if any(map(_too_old, cards)) else len(cards)


def idle_gpu() -> str | None:
    """The problem, if the machine has a card that torch cannot use. torch counts even those."""
    return gpu_problem() if torch.cuda.device_count() > usable_gpu_count() else None


def assigned_gpu(node: str) -> torch.device:
    """The one GPU that this process may see. Raises GpuError if torch cannot compute on it."""
    if problem := gpu_problem():
        raise GpuError(f"Node {node} cannot use the GPU that Ray assigned: {problem}")
    return torch.device("cuda")


def gpu_problem(index: int = 0) -> str | None:
    """Why this GPU cannot be used, and what to change. It is really tried."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. Install a build for CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):  # They say what the error will.
            if problem := _too_old(index):
                return problem
            torch.ones(2, device=f"cuda:{index}").sum().item()
    except (RuntimeError, AssertionError) as error:
        driver = DRIVERS.get(str(torch.version.cuda).partition(".")[0])
        needs = f"NVIDIA driver {driver} or later" if driver else "a driver that supports it"
        reason = str(error).strip().splitlines()[0].split(". ")[0]
        return f"torch {torch.__version__} for CUDA {torch.version.cuda} needs {needs} ({reason})"
    return None


def _too_old(index: int) -> str | None:
    major, minor = torch.cuda.get_device_capability(index)
    oldest = min(map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))), default=0)
    if 10 * major + minor >= oldest:
        return None
    return (
        f"{torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, and torch "
        f"{torch.__version__} needs {oldest / 10:.1f}. Install a torch that is built for an earlier CUDA"
    )
