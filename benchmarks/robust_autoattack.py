"""AutoAttack on a published robust model, against pyautoattack: TRADES's for MNIST (Zhang et al., 2019).

`BENCHMARK_TRADES` names its weights as safetensors, and `BENCHMARK_MNIST` an `.npz` of the test `images` and
`labels`. The two comparisons run side by side, each on one core.
"""

import os
import time
from collections import OrderedDict

import numpy as np
import torch
from pyautoattack import AutoAttack
from safetensors.torch import load_file
from torch import Tensor, nn

from benchmarks.process import fresh_process
from raysearch.attacks import autoattack_at

PUBLISHED = 0.9281
"""Croce and Hein's robust accuracy at L∞ 0.3, on all 10,000 images."""


def trades() -> nn.Module:
    maps: dict[str, nn.Module] = {}
    for at, channels in enumerate([(1, 32), (32, 32), (32, 64), (64, 64)], 1):
        maps |= {f"conv{at}": nn.Conv2d(*channels, 3), f"relu{at}": nn.ReLU(True)}
        maps |= {} if at % 2 else {f"pool{at}": nn.MaxPool2d(2)}
    head = {"flatten": nn.Flatten(), "fc1": nn.Linear(1024, 200), "relu1": nn.ReLU(True)}
    head |= {"fc2": nn.Linear(200, 200), "relu2": nn.ReLU(True), "fc3": nn.Linear(200, 10)}
    parts = {"feature_extractor": maps, "classifier": head}
    model = nn.Sequential(OrderedDict({name: nn.Sequential(OrderedDict(own)) for name, own in parts.items()}))
    model.load_state_dict(load_file(os.environ["BENCHMARK_TRADES"]))
    return model.eval().requires_grad_(False)


def mnist(count: int) -> tuple[Tensor, Tensor]:
    with np.load(os.environ["BENCHMARK_MNIST"]) as saved:
        images, labels = torch.tensor(saved["images"][:count]), torch.tensor(saved["labels"][:count])
    return images.view(-1, 1, 28, 28) / 255, labels.long()


def compare(budgets: list[float], count: int) -> dict[str, float]:
    torch.set_num_threads(1)
    model, (images, labels), name = trades(), mnist(count), f"{count} images at {len(budgets)} ε"
    start = time.process_time()
    ours = autoattack_at(model, images, labels, "Linf", budgets, seed=0)
    middle, figures = time.process_time(), {}
    for eps, result in zip(budgets, ours, strict=True):
        library = AutoAttack(model, norm="Linf", eps=eps, seed=0)
        _, predictions = library.run_standard_evaluation(images, labels)
        figures[f"{name}: survivors at {eps}, raysearch"] = int(result.robust.sum())
        figures[f"{name}: survivors at {eps}, pyautoattack"] = int((predictions == labels).sum())
    our_seconds, their_seconds = middle - start, time.process_time() - middle
    return figures | {
        f"{name}: survivors that the published figure expects at 0.3": PUBLISHED * count,
        f"{name}: its standard error": (PUBLISHED * (1 - PUBLISHED) * count) ** 0.5,
        f"{name}: raysearch (CPU s)": our_seconds,
        f"{name}: pyautoattack (CPU s)": their_seconds,
        f"{name}: speed-up (×)": their_seconds / our_seconds,
    }


def measure() -> dict[str, float]:
    if missing := {"BENCHMARK_TRADES", "BENCHMARK_MNIST"} - os.environ.keys():
        raise ModuleNotFoundError(name=min(missing))
    with fresh_process() as beside:
        several = beside.submit(compare, [0.1, 0.2, 0.3], 40)
        return compare([0.3], 100) | several.result()
