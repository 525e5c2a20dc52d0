"""The training loop."""

import math
import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from raysearch.augment import Augmenter, balance_uint8
from raysearch.data import Dataset, ResidentSplit
from raysearch.errors import InputError
from raysearch.models import Classifier, build_model
from raysearch.spec import Configuration
from raysearch.spec.configuration import WHOLE_LABELS
from raysearch.spec.identity import stream_seed
from raysearch.spec.recipe import Model
from raysearch.store.records import Epoch
from raysearch.training.hardware import Hardware
from raysearch.training.objectives import batch_loss
from raysearch.training.schedule import learning_rate, make_optimizer


def make_model(
    model: Model, configuration: Configuration, data: Dataset, *, download: bool = True
) -> Classifier:
    statistics = {"mean": data.mean, "std": data.std}
    return build_model(
        model,
        shape=data.shape,
        classes=len(data.classes),
        train=configuration.train,
        download=download,
        **statistics,
    )


def make_augmenter(configuration: Configuration, data: Dataset) -> Augmenter:
    train = configuration.train
    augmenter = Augmenter(
        configuration.in_pixels(min(data.shape[1:])).augment,
        mean=data.mean,
        flip=train.flip,
        crop=train.crop,
        large=data.large,
        consistency=train.consistency,
        classes=len(data.classes),
    )
    # The spec cannot tell whether a user's own function mixes labels.
    if augmenter.mixes_labels and configuration.needs_whole_labels:
        raise InputError(WHOLE_LABELS)
    return augmenter


class Trainer:
    """One model on its way through the epochs.

    Every random stream starts afresh from (purpose, seed, epoch). So the epoch is the whole random state,
    nothing carries over from an earlier trial in this process, and configurations that share a seed start
    from the same weights and see the images in the same order, which makes their differences less noisy.
    """

    def __init__(
        self, model: Model, configuration: Configuration, seed: int, data: Dataset, hardware: Hardware
    ) -> None:
        self.train, self.seed, self.data, self.hardware = configuration.train, seed, data, hardware
        self.history: list[Epoch] = []
        torch.manual_seed(stream_seed("weights", seed))
        self.model = make_model(model, configuration, data)
        self.model.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = make_optimizer(self.model, self.train)
        self.dtype = hardware.dtype(self.train.precision)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=self.dtype == torch.float16)
        self.augmenter = make_augmenter(configuration, data)
        self.generator = torch.Generator(hardware.device)
        # Whole batches only, so that every step has one shape. Each epoch leaves out other images.
        self.batch_size = min(self.train.batch_size, len(data.train))
        self.steps_per_epoch = len(data.train) // self.batch_size
        self._balanced: Tensor | None = None

    def run_epoch(self) -> Epoch:
        started, first = time.perf_counter(), len(self.history) * self.steps_per_epoch
        total = torch.zeros((), device=self.hardware.device)
        for step, (views, labels) in enumerate(self.batches(), first):
            total += self.step(views, labels, learning_rate(self.train, step, self.steps_per_epoch))
        loss = total.item() / self.steps_per_epoch  # The epoch's only wait for the device.
        return Epoch(
            epoch=len(self.history) + 1,
            loss=loss if math.isfinite(loss) else None,
            lr=learning_rate(self.train, first, self.steps_per_epoch),
            seconds=time.perf_counter() - started,
        )

    def batches(self) -> Iterator[tuple[list[Tensor], Tensor]]:
        """The next epoch's augmented batches, on the device. Labels are N or, if a step mixes them, N×K."""
        shuffle, augment, layers = (
            stream_seed(purpose, self.seed, len(self.history)) for purpose in ("shuffle", "augment", "layers")
        )
        self.model.train()
        self.generator.manual_seed(augment)
        self.augmenter.reseed(augment)
        torch.manual_seed(layers)
        order = torch.randperm(len(self.data.train), generator=torch.Generator().manual_seed(shuffle))
        balanced = self.balanced_copy()
        for images, labels, positions in self.data.train.training_batches(
            order[: self.steps_per_epoch * self.batch_size],
            self.batch_size,
            self.hardware.device,
            crop=self.train.crop,
            seed=augment,
            workers=self.hardware.loaders,
        ):
            yield self.augmenter.labelled(
                images, labels, self.generator, None if balanced is None else balanced[positions]
            )

    def balanced_copy(self) -> Tensor | None:
        """When BaSS comes first its result is fixed, so resident images are balanced only once."""
        tau, split = self.augmenter.leading_tau, self.data.train
        if self._balanced is None and tau is not None and isinstance(split, ResidentSplit):
            self._balanced = balance_uint8(split.on(self.hardware.device)[0], tau)
        return self._balanced

    def step(self, views: list[Tensor], labels: Tensor, lr: float) -> Tensor:
        """One optimiser step. Returns the mean loss, still on the device."""
        network: nn.Module = self.model
        if self.train.balance and self.train.balance.threat_model == "after_balancing":
            network, views = self.model.body, [self.model.balance(view) for view in views]
        total = torch.zeros((), device=labels.device)
        passes = min(self.train.accumulate, max(len(labels) // 2, 1))
        for targets, *inputs in zip(*(part.tensor_split(passes) for part in (labels, *views)), strict=True):
            with torch.autocast(labels.device.type, self.dtype, enabled=self.dtype != torch.float32):
                weight = self.augmenter.jsd_weight
                loss = batch_loss(
                    network, inputs, targets, self.train, jsd_weight=weight, generator=self.generator
                )
            loss = loss * (len(targets) / len(labels))
            self.scaler.scale(loss).backward()
            total += loss.detach()
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return total

    def has_diverged(self) -> bool:
        if self.history and self.history[-1].loss is None:
            return True
        return not torch.stack([tensor.isfinite().all() for tensor in self.model.state_dict().values()]).all()
