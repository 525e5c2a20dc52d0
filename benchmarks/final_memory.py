"""An in-process run's peak memory in the final stage, as `images` grows from 1,000 to 10,000."""

import resource
import tempfile

import numpy as np
import torch

import raysearch
from benchmarks.process import fresh_process


def peak(images: int, folder: str) -> float:
    torch.set_num_threads(1)
    spec = {
        "data": {"source": f"{folder}/images.npz", "test": 10_000, "validation": 100},
        "train": {"epochs": 1},
        "families": {"noise": {"augment": [{"gaussian": {"sigma": 0.1}}]}},
        "search": {"confirm": False},
        "selection": {"sigmas": 0.1},
        "final": {
            "corruptions": {"names": ["zoom_blur"], "images": images},
            "attacks": [{"name": "pgd", "steps": 2, "images": images}],
        },
    }
    raysearch.run(spec, out=f"{folder}/{images}", in_process=True)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure() -> dict[str, float]:
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        pixels = np.random.default_rng(0).integers(0, 256, (10_300, 32, 32, 3), dtype=np.uint8)
        np.savez(f"{folder}/images.npz", images=pixels, labels=np.arange(len(pixels)) % 10)
        for images in (1000, 10_000):
            with fresh_process() as fresh:
                figures[f"peak, {images:,} images (MB)"] = fresh.submit(peak, images, folder).result()
    return figures
