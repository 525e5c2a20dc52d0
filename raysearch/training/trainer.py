"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raysearch.augment import Augmenter, balance_uint8
from raysearch.data import Dataset, ResidentSplit
from raysearch.data.split import Labels
from raysearch.hardware import Hardware
from raysearch.spec import Configuration, Spec
from raysearch.spec.identity import stream_seed
from raysearch.spec.recipe import Model
from raysearch.spec.trial import Trial, augment_step, steps_per_epoch
from raysearch.store.records import Epoch
from raysearch.tasks.feature_targets import FeatureTargets
from raysearch.tasks.runtime import TaskModel, task_runtime
from raysearch.training.convolutions import guard_small_maps
from raysearch.training.optimizers import learning_rate, make_optimizer
from raysearch.training.procedures import procedure_of
from raysearch.training.ranks import ALONE

BATCHES_AT_ONCE, PIXELS_AT_ONCE = 16, 2**22


def make_model(configuration: Configuration, data: Dataset, *, download: bool = True) -> TaskModel:
    """The configuration's model before any training, on the CPU."""
    return task_runtime(data.task).build(configuration, data, download=download)


def make_augmenter(configuration: Configuration, data: Dataset) -> Augmenter:
    return task_runtime(data.task).augmenter(configuration, data)


@dataclass
class PartialEpoch:
    """How far the current epoch has come, where a shared start ends inside it."""

    steps: int = 0
    loss: float = 0.0
    """Summed over those steps."""
    seconds: float = 0.0
    random: dict[str, Tensor] = field(default_factory=dict)
    """The state of each random generator."""


class Trainer:
    """One model on its way through the epochs.

    Every random stream starts afresh from (purpose, seed, epoch). So between epochs there is no random state,
    nothing carries over from an earlier trial in this process, and configurations that share a seed start
    from the same weights and see the images in the same order, which makes their differences less noisy.
    """

    def __init__(
        self,
        configuration: Configuration,
        seed: int,
        data: Dataset,
        hardware: Hardware,
        *,
        download: bool = True,
    ) -> None:
        """Without `download` the model has no trained weights, which is enough for timing it."""
        model = configuration.model
        self.configuration = configuration
        self.procedure = procedure_of(configuration)
        self.train, self.seed, self.data, self.hardware = configuration.train, seed, data, hardware
        self.task, self.ranks = task_runtime(data.task), ALONE
        """With `train.devices`, each rank trains on its part of every batch."""
        self.history: list[Epoch] = []
        self.partial = PartialEpoch()
        torch.manual_seed(stream_seed("weights", seed))
        built = make_model(configuration, data, download=download)
        self.model = self.task.place(built, model, data.shape, hardware.device)
        self.procedure.freeze(self.model)
        self._targets: FeatureTargets | None = None
        if self.train.feature_loss:  # Now, since a checkpoint would replace the weights that give them.
            self._targets = self.task.feature_targets(self.model, data, hardware)
        self.dtype = self.procedure.dtype(self.train, hardware)
        if hardware.device.type == "cpu" and self.dtype == torch.bfloat16:
            guard_small_maps()
        self.optimizer = make_optimizer(self.model, self.train, self.dtype)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=self.dtype == torch.float16)
        self.augmenter = make_augmenter(configuration, data)
        self._plain_augmenter = make_augmenter(configuration.plain(), data)
        self.generator = torch.Generator(hardware.device)
        self.batch_size = min(self.train.batch_size, len(data.train)) // self.train.devices
        """This rank's part of a batch."""
        self.steps_per_epoch = steps_per_epoch(self.train, len(data.train))
        self._augment_step = augment_step(self.train, len(data.train))
        self._balanced: Tensor | None = None
        self._objective: nn.Module = self.task.objective(
            self.model, self.train, data, self.augmenter.jsd_weight, self.generator
        )
        self._is_built_in = bool(model.name)
        self._initialized = False
        # A network may hold infinities of its own, as in an attention mask.
        self._finite = [name for name, tensor in self.model.state_dict().items() if tensor.isfinite().all()]

    @property
    def steps_done(self) -> int:
        return len(self.history) * self.steps_per_epoch + self.partial.steps

    def run_epoch(self) -> Epoch:
        """The next epoch, or the rest of it. The caller adds the result to `history`."""
        self.run_steps(self.steps_per_epoch - self.partial.steps)
        done, self.partial = self.partial, PartialEpoch()
        loss = done.loss / self.steps_per_epoch
        return Epoch(
            epoch=len(self.history) + 1,
            loss=loss if math.isfinite(loss) else None,
            lr=learning_rate(self.train, self.steps_done, self.steps_per_epoch),
            seconds=done.seconds,
        )

    def run_steps(self, count: int) -> None:
        """Go on within the current epoch. Stopping here and going on later changes nothing."""
        started, before = time.perf_counter(), self.partial
        total = torch.full((), before.loss, device=self.hardware.device)
        for step, (views, labels) in enumerate(itertools.islice(self.batches(), count), self.steps_done):
            total += self.step(views, labels, learning_rate(self.train, step, self.steps_per_epoch))
        loss = self.ranks.mean(total).item()  # The only wait for the device.
        own = {name: generator.get_state() for name, generator in self._generators().items()}
        random = {name: state for states in self.ranks.gather(own) for name, state in states.items()}
        seconds = before.seconds + time.perf_counter() - started
        self.partial = PartialEpoch(before.steps + count, loss, seconds, random)

    def batches(self) -> Iterator[tuple[list[Tensor], Labels]]:
        """The rest of the epoch's augmented batches, on the device. Mixed labels are N×K."""
        if not self.steps_done and not self._initialized:  # Not before, since a checkpoint spares this.
            self.task.initialize(self.model, self.configuration, self.data, self.hardware)
            self._initialized = True
        epoch, rank = len(self.history), self.ranks.rank
        augment, layers = (
            stream_seed(f"{purpose} {rank}" if rank else purpose, self.seed, epoch)
            for purpose in ("augment", "layers")
        )
        self.procedure.training_mode(self.model)
        self.generator.manual_seed(augment)
        self.augmenter.reseed(augment)
        torch.manual_seed(layers)
        for name, generator in self._generators().items():
            if name in self.partial.random:
                generator.set_state(self.partial.random[name])
        order = self._order(epoch)[self.partial.steps :]
        plain_steps = max(self._augment_step - self.steps_done, 0)
        for images, labels, positions in self._served(order[:plain_steps], 1):
            views, labels = self._plain_augmenter.labelled(images, labels, self.generator)
            yield views, labels if self._targets is None else self._targets[positions]
        for images, labels, positions in self._served(order[plain_steps:], self.batches_at_once):
            balanced = self.balanced_copy()
            views, labels = self.augmenter.labelled(
                images, labels, self.generator, None if balanced is None else balanced[positions]
            )
            if self._targets is not None:
                labels = self._targets[positions]
            for start in range(0, len(labels), self.batch_size):
                batch = slice(start, start + self.batch_size)
                yield [view[batch] for view in views], labels[batch]

    @property
    def batches_at_once(self) -> int:
        """How many are augmented in one call. A GPU would spend longer launching kernels than in them."""
        if self.hardware.device.type == "cpu" or not (self.data.train.resident and self.augmenter.takes_many):
            return 1
        fitting = PIXELS_AT_ONCE // (self.batch_size * self.data.shape[1] * self.data.shape[2])
        return min(max(fitting, 1), BATCHES_AT_ONCE)

    def _order(self, epoch: int) -> Tensor:
        """Steps × images: this rank's positions. All ranks' together are the batches of a single device."""
        generator = torch.Generator().manual_seed(stream_seed("shuffle", self.seed, epoch))
        shape = (self.steps_per_epoch, self.train.devices, self.batch_size)
        order = torch.randperm(len(self.data.train), generator=generator)[: math.prod(shape)]
        return order.view(shape)[:, self.ranks.rank]

    def _served(self, order: Tensor, together: int) -> Iterator[tuple[Tensor, Labels, Tensor]]:
        return self.data.train.training_batches(
            order.flatten(),
            self.batch_size * together,
            self.hardware.device,
            crop=self.train.crop,
            seed=stream_seed("augment", self.seed, len(self.history)),
            workers=self.hardware.loaders,
        )

    def _generators(self) -> dict[str, torch.Generator]:
        """Named by device, since a state from one kind of device means nothing to another, and by rank."""
        device, rank = self.hardware.device, self.ranks.rank
        found = {f"augment-{device.type}": self.generator, "layers-cpu": torch.default_generator}
        if device.type == "cuda" and torch.cuda.default_generators:
            found["layers-cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        return {f"{name}-{rank}" if rank else name: generator for name, generator in found.items()}

    def balanced_copy(self) -> Tensor | None:
        """When BaSS comes first its result is fixed, so resident images are balanced only once."""
        tau, split = self.augmenter.leading_tau, self.data.train
        if self._balanced is None and tau is not None and isinstance(split, ResidentSplit):
            self._balanced = balance_uint8(split.on(self.hardware.device)[0], tau)
        return self._balanced

    def step(self, views: list[Tensor], labels: Labels, lr: float) -> Tensor:
        """One optimiser step. Returns the mean loss, still on the device."""
        device, done = views[0].device, 0
        total = torch.zeros((), device=device)
        count = min(self.train.accumulate, max(len(labels) // 2, 1))
        for number, inputs in enumerate(zip(*(view.tensor_split(count) for view in views), strict=True), 1):
            targets, done = labels[done : done + len(inputs[0])], done + len(inputs[0])
            with self._pass(is_last=number == count) as objective:
                with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
                    loss = objective(inputs, targets) * (len(targets) / len(labels))
                self.scaler.scale(loss).backward()
            total += loss.detach()
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_share", 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return total

    @contextmanager
    def _pass(self, *, is_last: bool) -> Iterator[nn.Module]:
        """The objective for one pass. Ranks average their gradients after a step's last."""
        if self.ranks.group is None:
            yield self._objective
        else:
            with nullcontext() if is_last else self._parallel.no_sync():
                yield self._parallel

    @cached_property
    def _parallel(self) -> DistributedDataParallel:
        """Made at the first step, since it gives every rank the weights that rank 0 then has."""
        return DistributedDataParallel(
            self._objective, process_group=self.ranks.group, find_unused_parameters=not self._is_built_in
        )

    def has_diverged(self) -> bool:
        if self.history and self.history[-1].loss is None:
            return True
        weights = self.model.state_dict()
        return not torch.stack([weights[name].isfinite().all() for name in self._finite]).all()


def trainer_for(spec: Spec, trial: Trial, data: Dataset, hardware: Hardware) -> Trainer:
    """A trainer at the trial's first step, compiled if the spec asks for that."""
    configuration = trial.configuration
    if configuration.model.weights:  # The trial names the user's file, and a worker's spec the run's copy.
        configuration = configuration.replaced(model=configuration.model.with_path(str(spec.model.weights)))
    trainer = Trainer(configuration, trial.seed, data, hardware)
    train = configuration.train
    if spec.resources.compile and configuration.adaptation.has_epochs:
        _forget_graphs_unless_same(configuration.model, train.dropblock, train.feature_loss > 0)
        # Only the network, so that W, σ, τ and γ never cause a new graph or a miss in the disk cache.
        trainer.model.body.compile()
    return trainer


@lru_cache(maxsize=1)
def _forget_graphs_unless_same(model: Model, dropblock: float, has_feature_loss: bool) -> None:
    """Dynamo does not notice that a network has other hooks than the last, and both of these add hooks."""
    torch.compiler.reset()
