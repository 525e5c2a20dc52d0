"""Where a trial runs, and in what precision."""

from dataclasses import dataclass

import torch

from raysearch.training.gpus import usable_gpu_count
from raysearch.training.ranks import RankError


@dataclass(frozen=True)
class Hardware:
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
