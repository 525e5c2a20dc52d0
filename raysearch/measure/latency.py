"""How long a model takes for one image on this machine's processor."""

import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from raysearch.models.classifier import Shape
from raysearch.models.onnx_session import open_session
from raysearch.models.sources.onnx_graph import OnnxGraph

WARM_UP_CALLS = 3
FEWEST_CALLS = 7
MOST_CALLS = 50
ENOUGH_SECONDS = 1.5


def onnx_latency_ms(content: bytes, shape: Shape) -> float:
    """Of an ONNX file in onnxruntime, on one thread. `shape` gives the sizes that the file leaves open."""
    taken = OnnxGraph(content, "the model").input
    channels = taken.channels or shape[0]
    height, width = taken.size or shape[1:]
    image_shape = (height, width, channels) if taken.layout == "NHWC" else (channels, height, width)
    pixels = np.random.default_rng(0).random((taken.batch or 1, *image_shape))
    inputs = {taken.name: pixels.astype(taken.dtype)}
    session = open_session(content, threads=1)
    return _median_ms(lambda: session.run(None, inputs))


@torch.no_grad()
def torch_latency_ms(model: nn.Module, image: Tensor) -> float:
    """Of a model on the CPU, with the threads that torch has. `image` is a float batch of one."""
    return _median_ms(lambda: model(image))


def _median_ms(call: Callable[[], object]) -> float:
    for _ in range(WARM_UP_CALLS):
        call()
    seconds: list[float] = []
    while len(seconds) < FEWEST_CALLS or (len(seconds) < MOST_CALLS and sum(seconds) < ENOUGH_SECONDS):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return float(f"{1000 * statistics.median(seconds):.3g}")


def size_mb(content: bytes) -> float:
    """In millions of bytes, to three digits."""
    return float(f"{len(content) / 1e6:.3g}")


def processor_name() -> str:
    """Linux has it in /proc, where `platform` gives only the architecture."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
