"""The program that the `host` benchmark times. It runs under any version, in a folder that has `photos`."""

import os
from pathlib import Path

import raysearch

NETWORK = """
from torch import nn

def make(classes):
    layers = nn.Conv2d(3, 4, 16, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes)
    return nn.Sequential(*layers)
"""
SPACE = {
    "data": {"source": "photos", "image_size": 224},
    "model": "tiny_network:make",
    "train": {"epochs": 3, "batch_size": 32},
    "families": {
        "probe": {"train": {"freeze": "backbone"}},
        "rates": {"train": {"lr": [0.01, 0.03, 0.05]}},
    },
    "search": {"confirm": False},
    "selection": {"sigmas": [0.1, 0.3]},
    "final": {"corruptions": None, "attacks": []},
    "resources": {"cpu": 1},
}

if __name__ == "__main__":
    Path("tiny_network.py").write_text(NETWORK)
    started = sum(os.times()[:4])
    results = raysearch.run(SPACE, out="run", in_process=True)
    seconds = sum(os.times()[:4]) - started
    assert not results.unfinished
    print(seconds)
