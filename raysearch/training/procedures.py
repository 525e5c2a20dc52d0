"""How each way of adapting a model trains, and what that costs. `spec.adaptation` has the records."""

import math
import pkgutil
import time
from typing import TYPE_CHECKING, Protocol

import torch
from torch import nn

from raysearch.attacks.modes import exact_convolutions
from raysearch.hardware import Hardware
from raysearch.spec import Configuration
from raysearch.spec.recipe import Train
from raysearch.store.records import Epoch

if TYPE_CHECKING:
    from raysearch.training.trainer import Trainer


class Speeds(Protocol):
    """Seconds on one device, for the model of a configuration."""

    def decode(self) -> float:
        """To read one image."""

    def step(self, configuration: Configuration) -> float:
        """To train on one image."""

    def augment(self, configuration: Configuration) -> float:
        """To augment one image."""

    def forward(self, configuration: Configuration) -> float:
        """To score one image."""

    def fit(self, configuration: Configuration, rows: int) -> float:
        """To fit the last layer to this many features."""


class Procedure:
    """Epochs of optimiser steps, in which every weight learns."""

    divergence = "The loss or the weights stopped being finite in epoch {epoch}; lower `train.lr`."

    def dtype(self, train: Train, hardware: Hardware) -> torch.dtype:
        return hardware.dtype(train.precision)

    def freeze(self, model: nn.Module) -> None:
        """Switch off the gradients of the weights that must not learn, before the optimiser is made."""

    def training_mode(self, model: nn.Module) -> None:
        model.train()

    def run_epoch(self, trainer: "Trainer") -> Epoch:
        return trainer.run_epoch()

    def seconds(self, configuration: Configuration, images: int, speeds: Speeds, *, is_first: bool) -> float:
        """To train on this many images. `is_first` if no earlier trial has left their features."""
        train = configuration.train
        per_image = speeds.decode() + speeds.augment(configuration) + speeds.step(configuration)
        seconds = train.epochs * images * per_image / train.devices
        if train.head == "fitted" or train.feature_loss:
            seconds += images * speeds.decode()
            if is_first or not train.starts_from_probe:
                seconds += images * speeds.forward(configuration)
        if train.head == "fitted":
            seconds += speeds.fit(configuration, images)
        return seconds


class FixedBatchNorm(Procedure):
    """Every weight learns, and batch norm keeps the statistics that it came with."""

    def training_mode(self, model: nn.Module) -> None:
        model.train()
        for layer in model.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()


class Probe(Procedure):
    """The fit of the last layer is the trial's one epoch."""

    divergence = "The last layer's loss is not finite."

    def dtype(self, train: Train, hardware: Hardware) -> torch.dtype:
        return torch.float32

    def run_epoch(self, trainer: "Trainer") -> Epoch:
        started = time.perf_counter()
        arguments = trainer.model, trainer.configuration
        trainer.task.initialize(*arguments, trainer.data, trainer.hardware)
        with exact_convolutions():  # As in scoring, which shares its features.
            loss = trainer.task.fit_head(*arguments, trainer.seed, trainer.data, trainer.hardware)
        seconds = time.perf_counter() - started
        return Epoch(epoch=1, loss=loss if math.isfinite(loss) else None, lr=0.0, seconds=seconds)

    def seconds(self, configuration: Configuration, images: int, speeds: Speeds, *, is_first: bool) -> float:
        copies = configuration.train.views if configuration.augment else 0
        new_features = images * (copies + is_first)
        rows = images * (copies + 1)
        reading = rows * speeds.decode()
        if copies:
            reading += images * copies * speeds.augment(configuration)
        return reading + new_features * speeds.forward(configuration) + speeds.fit(configuration, rows)


def procedure_of(configuration: Configuration) -> Procedure:
    procedure: Procedure = pkgutil.resolve_name(configuration.adaptation.procedure)()
    return procedure
