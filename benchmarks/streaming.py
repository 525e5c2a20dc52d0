"""Streaming at 224 px: speed against torchvision's ImageFolder, and memory as the data set grows.

The images are hard links to a few JPEG files, so the disk is not what is measured. `stream: true` keeps
them out of the cache, as for a set beyond its bound, so every round decodes every image.
"""

import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks.process import fresh_process
from raysearch.data import Split, prepare
from raysearch.spec.data import Data

SIDE = 224
BATCH = 64
WORKERS = 2
TIMED_IMAGES = 768
ROUNDS = 3


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        figures = _speed(_folder(Path(scratch, "speed"), TIMED_IMAGES, (500, 375)))
        for count in (5_000, 50_000):
            folder = _folder(Path(scratch, str(count)), count, (SIDE, SIDE))
            with fresh_process() as fresh:
                figures[f"peak memory, epoch of {count:,} images (MB)"] = fresh.submit(_peak, folder).result()
    return figures


def _folder(root: Path, count: int, size: tuple[int, int]) -> Path:
    """`count` training images in ten classes, cut from a photograph."""
    from sklearn.datasets import load_sample_image

    root.mkdir()
    # The test images are of another photograph, since copies of training images would be left out.
    for split, total, name in (("train", count, "china.jpg"), ("test", 10, "flower.jpg")):
        photo = load_sample_image(name)
        for label in range(10):
            original = root / f".{split}-{label}.jpg"
            Image.fromarray(np.roll(photo, 50 * label, axis=1)).resize(size).save(original, quality=90)
            (root / split / str(label)).mkdir(parents=True)
            for number in range(label, total, 10):
                os.link(original, root / split / str(label) / f"{number}.jpg")
    return root


def _train(folder: Path) -> Split:
    return prepare(Data(source=str(folder), validation=0, image_size=SIDE, stream=True)).train


def _epoch(train: Split, workers: int) -> Iterable[Any]:
    return train.training_batches(
        torch.randperm(len(train)), BATCH, "cpu", crop=True, seed=0, workers=workers
    )


def _speed(folder: Path) -> dict[str, float]:
    from torchvision import datasets, transforms

    # The same work on both sides: crops as uint8, without the usual flip, float and normalisation.
    crop = transforms.Compose([transforms.RandomResizedCrop(SIDE), transforms.PILToTensor()])
    peer, train = datasets.ImageFolder(folder / "train", crop), _train(folder)
    figures = {}
    for workers in (0, WORKERS):
        loader = torch.utils.data.DataLoader(peer, BATCH, shuffle=True, num_workers=workers)
        rounds = [(_seconds(_epoch(train, workers)), _seconds(loader)) for _ in range(ROUNDS)]
        ours, theirs = np.median(rounds, axis=0)
        figures[f"{workers} workers: images per CPU second"] = TIMED_IMAGES / ours[1]
        figures[f"{workers} workers: speed against ImageFolder, by the clock (×)"] = theirs[0] / ours[0]
        figures[f"{workers} workers: speed against ImageFolder, by CPU time (×)"] = theirs[1] / ours[1]
    return figures


def _seconds(batches: Iterable[Any]) -> tuple[float, float]:
    """By the clock, and of CPU time in this process and its workers."""
    clock, cpu = time.perf_counter(), sum(os.times()[:4])
    for _ in batches:
        pass
    return time.perf_counter() - clock, sum(os.times()[:4]) - cpu


def _peak(folder: Path) -> float:
    os.environ["RAYSEARCH_CACHE"] = str(folder / ".cache")
    process = psutil.Process()
    return float(max(process.memory_info().rss for _ in _epoch(_train(folder), WORKERS))) / 1e6
