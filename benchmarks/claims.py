"""How often the headline says "Use": of an augmentation that does nothing, and of one with a real gain.

Each search has the default settings for seeds and selection, real training, and its own images and seed.
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import torch

import raysearch

PLACEBO = [0.0001, 0.0002, 0.0003, 0.0004]
"""Noise of a tenth of a grey level at most, which only makes training take another path."""

REAL = [0.1]
SEARCHES = {"placebo": (PLACEBO, 40), "real gain": (REAL, 20)}
SPLITS = {"train": slice(400), "val": slice(400, 800), "test": slice(800, 4800)}


def save_images(seed: int) -> None:
    """Ten faint patterns under noise, at 8 px."""
    random, labels = np.random.default_rng(seed), np.arange(4800) % 10
    patterns = random.normal(0, 14, (10, 8, 8))
    images = random.normal(128 + patterns[labels], 14).clip(0, 255).astype(np.uint8)
    arrays = {f"x_{name}": images[part] for name, part in SPLITS.items()}
    np.savez("data.npz", **arrays, **{f"y_{name}": labels[part] for name, part in SPLITS.items()})


def search(sigmas: list[float], seed: int) -> tuple[bool, float]:
    """Whether the headline says "Use", and the family's gain in Gaussian test accuracy at the first seed."""
    spec = {
        "data": {"source": "data.npz"},
        "seeds": [seed],
        "train": {"epochs": 4, "batch_size": 32, "flip": False, "crop": False},
        "families": {"noise": {"augment": [{"gaussian": {"sigma": sigmas}}]}},
        "selection": {"sigmas": [0.1, 0.2]},
        "final": {"corruptions": None, "attacks": []},
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        save_images(seed)
        summary = raysearch.run(spec, out="run", in_process=True).summary
        scores = summary[summary["seed"] == seed].set_index("family")["test_gaussian_accuracy"]
        return "\n## Use " in Path("run/report.md").read_text(), scores["noise"] - scores["baseline"]


def measure() -> dict[str, float]:
    torch.set_num_threads(1)
    figures = {}
    for name, (sigmas, searches) in SEARCHES.items():
        claims, gains = zip(*(search(sigmas, seed) for seed in range(searches)), strict=True)
        figures[f"{name}: searches of {searches} that claim a gain"] = float(sum(claims))
        figures[f"{name}: mean gain in points"] = 100 * float(np.mean(gains))
    return figures
