"""The Fourier heat map against its bare forward passes, one for each distinct grating, on one core."""

import statistics
import time

import torch

from raysearch.analysis import analyze, forward_passes
from raysearch.models import build_model
from raysearch.spec.final import Analyses
from raysearch.spec.recipe import Model

SHAPE, ROUNDS = (3, 32, 32), 3
CASES = {"small": Analyses(images=128, max_frequency=4), "resnet18": Analyses(images=8, max_frequency=2)}
"""The cheapest model shows the overhead most."""


@torch.no_grad()
def _ratio(name: str, settings: Analyses) -> float:
    model = build_model(Model(name=name), shape=SHAPE, classes=10, mean=[0.5] * 3, std=[0.25] * 3)
    model = model.eval().to(memory_format=torch.channels_last)
    images = torch.rand(settings.images, *SHAPE).contiguous(memory_format=torch.channels_last)
    labels = model(images).argmax(1)
    gratings = int(forward_passes("heat_map", SHAPE, settings)) - 1
    ratios = []
    for _ in range(ROUNDS):
        start = time.process_time()
        analyze("heat_map", model, images, labels, settings)
        middle = time.process_time()
        for _ in range(gratings):
            model(images)
        ratios.append((middle - start) / (time.process_time() - middle))
    return statistics.median(ratios)


def measure() -> dict[str, float]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return {
        f"Heat map against bare forward passes, {name} (×)": _ratio(name, case)
        for name, case in CASES.items()
    }
