"""Images, searches and audits that take a second."""

from pathlib import Path

import numpy as np
from PIL import Image

import raysearch
from raysearch.data import prepare
from raysearch.spec.data import Data

NETS = """
from torch import nn


def make(classes):
    print("building")
    return nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(192, classes))
"""
QUICK = ["final={corruptions: null, attacks: []}", "selection.sigmas=0.1"]


def put(name, pixels, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name, **options)


def noise(random, side=8):
    return random.integers(0, 256, (side, side, 3), dtype=np.uint8)


def picture(random, side=64):
    """Smooth, as a photograph is, so that a resized copy looks like it."""
    return Image.fromarray(noise(random)).resize((side, side), Image.Resampling.BICUBIC)


def put_levels(random, folder="photos", classes="abc", count=90, size=(8, 8)):
    """Each class has its own brightness, so a model needs its normalisation to tell them apart."""
    for number in range(count):
        label = number % len(classes)
        pixels = random.normal(80 + 40 * label, 10, (*size, 3)).clip(0, 255).astype(np.uint8)
        put(f"{folder}/{classes[label]}/{number}.png", pixels)


def space(source="photos", **more):
    return {
        "data": {"source": source},
        "model": "plain_nets:make",
        "train": {"epochs": 4, "batch_size": 16, "lr": 0.02, "crop": False},
        "families": {"noise": {"augment": [{"gaussian": {"sigma": 0.05}}]}},
        "search": {"confirm": False},
    } | more


def search(source="photos", *overrides, out="run", **more):
    return raysearch.run(space(source, **more), out, overrides=[*QUICK, *overrides], in_process=True)


def audit(model, data="photos", *overrides, **more):
    return raysearch.audit(model, data, overrides=[*QUICK, *overrides], in_process=True, **more)


def accuracy(results, family=None):
    summary = results.summary
    return (summary[summary["family"] == family] if family else summary)["test_accuracy"].iloc[0]


def read(source="photos", **settings):
    return prepare(Data.model_validate({"source": str(Path(source).absolute()), **settings}))


def names(data, split):
    return {Path(path).name for path in data.paths[split]}
