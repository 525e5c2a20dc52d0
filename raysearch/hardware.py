"""The device that work runs on: whether torch can compute on it, and in what precision."""

import contextlib
import ctypes
import platform
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from raysearch.errors import GpuError, RankError

DRIVERS = {"12": 525, "13": 580}
"""The oldest NVIDIA driver for each major version of CUDA, from the CUDA Toolkit's release notes."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
"""From malloc.h."""
WORKER_KEPT_BYTES = 2**29
USUAL_KEPT_BYTES = 2**26
"""What glibc comes to by itself in a process that has freed large arrays."""


@dataclass(frozen=True)
class Hardware:
    """The device and the CPU threads that one process computes with."""

    device: torch.device
    threads: int

    @classmethod
    def here(cls) -> "Hardware":
        """This process's own, for work outside Ray."""
        return cls(torch.device("cuda" if usable_gpu_count() else "cpu"), torch.get_num_threads())

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"

    @property
    def loaders(self) -> int:
        """Workers that decode streamed images. On one core they would only compete with training."""
        return self.threads if self.threads > 1 or self.device.type == "cuda" else 0

    def dtype(self, precision: str) -> torch.dtype:
        """Mixed precision where the hardware computes in it natively; emulation is slower than float32."""
        if precision != "auto":
            return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
        if self.device.type == "cuda":
            return (
                torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
            )
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32

    def wait(self) -> None:
        """Let queued GPU work finish, so that a clock can be read."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


@contextlib.contextmanager
def torch_settings(hardware: Hardware) -> Iterator[None]:
    """A worker's settings for a while. The caller then gets its own back, and its random state."""
    callers = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(hardware.threads)
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
    try:
        with torch.random.fork_rng([hardware.device] if hardware.device.type == "cuda" else []):
            yield
    finally:
        torch.set_num_threads(callers[0])
        torch.backends.cudnn.benchmark = callers[1]
        keep_freed_memory(USUAL_KEPT_BYTES)


def send(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Copy without making the host wait for the GPU."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def keep_freed_memory(size: int = WORKER_KEPT_BYTES) -> None:
    """Keep up to `size` freed bytes for reuse. glibc would unmap each step's tensors and map them anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)  # The most that it allows.
        mallopt(M_TRIM_THRESHOLD, size)


def describe_error(error: BaseException) -> str:
    """One line for a record, with the remedy where there is one."""
    if isinstance(error, torch.OutOfMemoryError):
        return (
            "Out of GPU memory. Raise `train.accumulate`, which keeps the batch size and splits its passes; "
            "raise `train.devices`; lower `train.batch_size`; "
            "or give each trial more of a GPU with `resources.gpu`."
        )
    if isinstance(error, MemoryError | RankError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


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
