"""A user's project: photographs in folders, a network of their own, and its trained weights."""

import json
import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import raysearch

NETS = """
from torch import nn


class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(7))
        self.head = nn.Linear(32, classes)

    def forward(self, images):
        return self.head(self.features(images).view(images.size(0), -1))  # fails channels-last
"""
CLASSES = ("ant", "bee", "cat, tabby")
MEAN, STD = [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
SPACE = {
    "name": "own",
    "data": {"source": "photos"},
    "model": {"function": "own_nets:Net", "weights": "prod.pth", "mean": MEAN, "std": STD},
    "train": {"epochs": 3, "batch_size": 30, "lr": 0.01, "precision": "float32", "crop": False},
    "families": {
        "noise": {"augment": [{"gaussian": {"sigma": [0.1, 0.4, 2]}}]},
        "bass": {"augment": [{"bass": {"gamma": 0.25}}]},
    },
    "search": {"confirm": False},
    "selection": {"min_clean_accuracy": "original - 30%", "metric": "absolute", "sigmas": [0.2]},
    "final": {"corruptions": {"names": ["contrast", "low_light"], "severities": [3]}, "attacks": []},
    "resources": {"cpu": 1, "gpu": 0},
}


@dataclass(frozen=True)
class Project:
    folder: Path
    mean, std, classes = MEAN, STD, CLASSES

    @property
    def spec(self):
        return self.folder / "space.yaml"

    @property
    def out(self):
        return self.folder / "run"

    def run(self, *overrides):
        return raysearch.run(self.spec, self.out, overrides=overrides, in_process=True)

    def network(self):
        return runpy.run_path(str(self.folder / "own_nets.py"))["Net"](len(CLASSES))

    def images(self, split):
        """Their files, pixels from 0 to 1, and labels, read without raysearch."""
        files = sorted((self.folder / "photos" / split).glob("*/*.png"))
        pixels = torch.from_numpy(np.stack([np.asarray(Image.open(file)) for file in files]))
        return (
            files,
            pixels.permute(0, 3, 1, 2).contiguous() / 255,
            torch.tensor([CLASSES.index(f.parent.name) for f in files]),
        )

    def normalized(self, pixels):
        return (pixels - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """With a finished search in `out`. Tests that change anything use `project`."""
    project, random = Project(tmp_path_factory.mktemp("project")), np.random.default_rng(0)
    for split, count in {"train": 50, "val": 20, "test": 30}.items():
        for label, name in enumerate(CLASSES):
            (folder := project.folder / "photos" / split / name).mkdir(parents=True)
            for number in range(count):
                # A class is a little more of one colour, so that a model gets most images right and not all.
                colour = random.normal(120, 16, 3) + 30 * np.eye(3)[label]
                pixels = random.normal(colour, 20, (16, 16, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{number}.png")
    (project.folder / "own_nets.py").write_text(NETS)
    project.spec.write_text(json.dumps(SPACE))
    torch.manual_seed(0)
    network, (_, pixels, labels) = project.network(), project.images("train")
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(project.normalized(pixels)), labels).backward()
        optimizer.step()
    torch.save(network.state_dict(), project.folder / "prod.pth")
    project.run()
    return project


@pytest.fixture
def project(searched, tmp_path):
    """A copy, whose run has been taken over by the copy's own files."""
    copy = Project(shutil.copytree(searched.folder, tmp_path / "project"))
    copy.run()
    return copy
