"""The search as a competent user writes it after Ray Tune's PyTorch tutorial.

A DataLoader with workers, per-image transforms, float32, a checkpoint each epoch and a fresh process for each
trial. The network, the recipe and the images are raysearch's, so only the way of running them differs.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms

from raysearch.data import Dataset, Split
from raysearch.spec import Configuration, Spec
from raysearch.training.optimizers import learning_rate
from raysearch.training.trainer import make_model


class Images(torch.utils.data.Dataset):
    """As torchvision's CIFAR-10 serves them."""

    def __init__(self, split: Split, steps: list[Callable]) -> None:
        self.pixels = np.ascontiguousarray(split.on("cpu")[0].permute(0, 2, 3, 1).numpy())
        self.labels, self.transform = split.labels, transforms.Compose([transforms.ToTensor(), *steps])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), int(self.labels[index])


def patch_gaussian(image: Tensor, width: int, sigma: float) -> Tensor:
    top, left = (torch.randint(image.shape[1], (2,)) - width // 2).tolist()
    patch = image[:, max(top, 0) : top + width, max(left, 0) : left + width]
    patch.add_(torch.randn_like(patch), alpha=sigma * torch.rand(()).item()).clamp_(0, 1)
    return image


def noise(image: Tensor, sigma: float) -> Tensor:
    return (image + sigma * torch.randn_like(image)).clamp(0, 1)


class Script:
    def __init__(self, spec: Spec, configuration: Configuration, data: Dataset, workers: int) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.train, self.data, self.steps = configuration.train, data, itertools.count()
        self.model = make_model(configuration, data).to(self.device)
        self.optimizer = torch.optim.SGD(
            self.model.parameters(), self.train.lr, self.train.momentum, weight_decay=self.train.weight_decay
        )
        self.load = partial(DataLoader, num_workers=workers, pin_memory=self.device == "cuda")
        steps = [
            partial(patch_gaussian, width=step.width, sigma=step.sigma) for step in configuration.augment
        ]
        frame = [transforms.RandomHorizontalFlip(), transforms.RandomCrop(data.shape[1], padding=4)]
        images = Images(data.train, [*steps, *frame])
        self.loader = self.load(images, self.train.batch_size, shuffle=True, drop_last=True)

    def run_epoch(self, mixed: bool = False) -> float:
        total = 0.0
        self.model.train()
        for images, labels in self._on_device(self.loader):
            self.optimizer.param_groups[0]["lr"] = learning_rate(
                self.train, next(self.steps), len(self.loader)
            )
            self.optimizer.zero_grad()
            with torch.autocast(self.device, torch.bfloat16, enabled=mixed):
                loss = nn.functional.cross_entropy(self.model(images), labels)
            loss.backward()
            self.optimizer.step()
            total += loss.item()
        return total / len(self.loader)

    @torch.no_grad()
    def accuracy(self, *steps: Callable) -> float:
        self.model.eval()
        batches = self._on_device(self.load(Images(self.data.validation, list(steps)), 250))
        correct = sum((self.model(images).argmax(1) == labels).sum().item() for images, labels in batches)
        return correct / len(self.data.validation)

    def _on_device(self, loader: DataLoader) -> Iterator[tuple[Tensor, Tensor]]:
        return ((images.to(self.device), labels.to(self.device)) for images, labels in loader)


def search(spec: Spec, data: Dataset, folder: Path, stride: int) -> pd.DataFrame:
    """The settings and scores of every `stride`-th configuration. Ray must be running."""
    from ray import tune

    configurations = [space.at(point) for space in spec.spaces.values() for point in space.points()]
    gpus = torch.cuda.device_count()

    def trial(config: dict[str, Any], data: Dataset) -> None:
        script = Script(spec, configurations[config["index"]], data, workers=8 if gpus else 2)
        for _ in range(spec.train.epochs):
            loss = script.run_epoch()
            with tempfile.TemporaryDirectory() as saved:
                torch.save((script.model.state_dict(), script.optimizer.state_dict()), f"{saved}/state.pt")
                tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_directory(saved))
        noisy = [script.accuracy(partial(noise, sigma=sigma)) for sigma in spec.selection.sigmas]
        tune.report({"clean_accuracy": script.accuracy(), "gaussian_accuracy": float(np.mean(noisy))})

    resources = {"cpu": 8, "gpu": 1} if gpus else {"cpu": 1}
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(trial, data=data), resources),
        param_space={"index": tune.grid_search(range(0, len(configurations), stride))},
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    ).fit()
    return pd.DataFrame(configurations[each.config["index"]].settings | each.metrics for each in results)
