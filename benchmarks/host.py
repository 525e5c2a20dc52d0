"""What a search of photographs costs the host's CPUs, with a network that costs almost nothing.

`BENCHMARK_BEFORE` names a checkout of an earlier version, which then runs the same search in turn.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from raysearch.data import prepare
from raysearch.spec.data import Data

PHOTOGRAPHS = 1000
WARM_UP_PHOTOGRAPHS = 60
CLASSES = 3
ROUNDS = 2
BATCH = 32
THIS_CHECKOUT = str(Path(__file__).parents[1])


def measure() -> dict[str, float]:
    checkouts = {"this version": THIS_CHECKOUT}
    if before := os.environ.get("BENCHMARK_BEFORE"):
        checkouts["the earlier version"] = os.path.abspath(before)

    with tempfile.TemporaryDirectory() as scratch:
        few = write_photographs(Path(scratch, "few"), WARM_UP_PHOTOGRAPHS)
        photos = write_photographs(Path(scratch, "photos"), PHOTOGRAPHS)
        for checkout in checkouts.values():
            search_seconds(checkout, few)  # So that neither side pays for compiling Python files.
        rounds = [
            [search_seconds(checkout, photos) for checkout in checkouts.values()] for _ in range(ROUNDS)
        ]
        os.environ["RAYSEARCH_CACHE"] = str(Path(scratch, "cache"))
        supply = supply_rates(photos)

    seconds = np.mean(rounds, axis=0).tolist()
    figures = {f"the search, {name} (CPU s)": mean for name, mean in zip(checkouts, seconds, strict=True)}
    if before:
        figures["against the earlier version (×; the target is at most 0.5)"] = seconds[0] / seconds[1]
    return figures | supply


def write_photographs(folder: Path, count: int) -> Path:
    """Smooth random JPEG files of 640×480, each tinted by its class."""
    random = np.random.default_rng(0)
    for number in range(count):
        label = number % CLASSES
        pixels = random.integers(0, 200, (30, 40, 3), np.uint8)
        pixels[..., label] += 9
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels).resize((640, 480), Image.Resampling.BICUBIC)
        image.save(folder / str(label) / f"{number}.jpg", quality=90)
    return folder


def search_seconds(checkout: str, photos: Path) -> float:
    """The CPU time of one search with an empty cache, imports and report included."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photos").symlink_to(photos)
        variables = os.environ | {"PYTHONPATH": checkout, "RAYSEARCH_CACHE": str(Path(folder, "cache"))}
        command = [sys.executable, "-P", str(Path(__file__).with_name("host_search.py"))]
        output = subprocess.check_output(command, cwd=folder, env=variables)
    return float(output.split()[-1])


def supply_rates(photos: Path) -> dict[str, float]:
    """Images per CPU second, as uint8 batches of 224 px. The first pass decodes them and fills the cache."""
    torch.set_num_threads(1)
    data = prepare(Data(source=str(photos), image_size=224))
    order = torch.randperm(len(data.train))
    figures = {}
    for state in ("first time", "from the cache"):
        crops = data.train.training_batches(order, BATCH, "cpu", crop=True, seed=0, workers=0)
        figures[f"training, {state} (images per second of one core)"] = _rate(crops)
        figures[f"scoring, {state} (images per second of one core)"] = _rate(data.test.batches(BATCH, "cpu"))
    return figures


def _rate(batches: Iterable[tuple[Any, ...]]) -> float:
    started = time.process_time()
    images = sum(len(batch[0]) for batch in batches)
    return images / (time.process_time() - started)
