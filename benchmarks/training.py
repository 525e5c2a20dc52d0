"""Training throughput against the tutorial's script, and against the bare optimiser step.

On a CPU each gets one core, as a trial does in a search that fills the machine. On a GPU each gets all cores.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.tutorial import Script
from raysearch.data import prepare
from raysearch.hardware import Hardware
from raysearch.spec import load_spec
from raysearch.training.checkpoint import snapshot
from raysearch.training.trainer import Trainer

BATCH = 128


def compare(model: str, images: int, rounds: int, file: Path) -> dict[str, float]:
    hardware = Hardware.here()
    family = {"augment": [{"patch_gaussian": {"width": 25, "sigma": 1.0}}]}
    data = {"source": str(file), "train_limit": images, "validation": 10, "test": 10}
    train = {"lr": 0.01, "optimizer": "muon" if model == "fast" else "sgd"}
    spec = load_spec({"data": data, "model": model, "train": train, "families": {"noise": family}})
    dataset, configuration = prepare(spec.data), spec.examples[1]
    trainer = Trainer(configuration, 0, dataset, hardware)
    script = Script(spec, configuration, dataset, workers=8 if hardware.device.type == "cuda" else 2)
    (batch,), labels = next(trainer.batches())

    def bare() -> None:
        for _ in range(images // BATCH):
            with torch.autocast(hardware.device.type, trainer.dtype, enabled=trainer.dtype != torch.float32):
                loss = torch.nn.functional.cross_entropy(trainer.model(batch), labels)
            loss.backward()
            trainer.optimizer.step()
            trainer.optimizer.zero_grad()

    def seconds(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        hardware.wait()
        return time.perf_counter() - started

    ways = {"raysearch": trainer.run_epoch, "the script": script.run_epoch, "the bare step": bare}
    if model == "fast":  # The script has no Muon.
        del ways["the script"]
    elif trainer.dtype == torch.bfloat16:
        ways["the script with mixed precision"] = lambda: script.run_epoch(mixed=True)
    _warm_up, *times = [{name: seconds(work) for name, work in ways.items()} for _ in range(rounds + 1)]
    title = f"{model} on {hardware.name} in {str(trainer.dtype).removeprefix('torch.')}"
    figures = {f"{title} (images/s)": images / statistics.median(each["raysearch"] for each in times)}
    for name in list(ways)[1:]:
        ratio = statistics.median(each[name] / each["raysearch"] for each in times)
        figures[f"{model}: throughput against {name} (×)"] = ratio
    return figures | {f"{model}: one checkpoint (ms)": 1000 * seconds(lambda: snapshot(trainer))}


def measure() -> dict[str, float]:
    if torch.cuda.is_available():
        torch.backends.cudnn.benchmark = True
        cases = [("small", 25_600, 3), ("fast", 25_600, 3), ("resnet18", 25_600, 3)]
    else:
        torch.set_num_threads(1)
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        cases = [("small", 3840, 5), ("fast", 1920, 5), ("resnet18", 256, 2)]
    count = cases[0][1] + 100
    with tempfile.TemporaryDirectory() as folder:
        pixels = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), dtype=np.uint8)
        np.savez(file := Path(folder, "images.npz"), images=pixels, labels=np.arange(count) % 10)
        return {label: value for case in cases for label, value in compare(*case, file).items()}
