"""How long a model takes for one image on this machine's processor."""

import platform
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor, nn

WARM_UP_CALLS, FEWEST_CALLS, MOST_CALLS = 3, 7, 50
ENOUGH_SECONDS = 1.5


@torch.no_grad()
def latency_ms(model: nn.Module, image: Tensor) -> float:
    """The median over some calls. `image` is a float batch of one, and the model is on the CPU."""
    for _ in range(WARM_UP_CALLS):
        model(image)
    seconds: list[float] = []
    while len(seconds) < FEWEST_CALLS or (len(seconds) < MOST_CALLS and sum(seconds) < ENOUGH_SECONDS):
        started = time.perf_counter()
        model(image)
        seconds.append(time.perf_counter() - started)
    return float(f"{1000 * statistics.median(seconds):.3g}")


def processor_name() -> str:
    """Linux has it in /proc, where `platform` gives only the architecture."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
