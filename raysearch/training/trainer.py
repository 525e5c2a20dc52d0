"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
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

BATCHES_AT_ONCE = 16
PIXELS_AT_ONCE = 2**22
"""A GPU augments up to this many batches in one call, and no more pixels than this."""
EPOCHS_CROPPED_AHEAD = 3
"""A photograph that is decoded for one epoch is also cropped for this many more, into the cache."""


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
        self.configuration = configuration
        self.train = configuration.train
        self.seed = seed
        self.data = data
        self.hardware = hardware
        self.task = task_runtime(data.task)
        self.procedure = procedure_of(configuration)
        self.ranks = ALONE
        """With `train.devices`, each rank trains on its part of every batch."""

        self.batch_size = min(self.train.batch_size, len(data.train)) // self.train.devices
        """This rank's part of a batch."""
        self.steps_per_epoch = steps_per_epoch(self.train, len(data.train))
        self.history: list[Epoch] = []
        self.partial = PartialEpoch()

        torch.manual_seed(stream_seed("weights", seed))
        built = make_model(configuration, data, download=download)
        self.model = self.task.place(built, configuration.model, data.shape, hardware.device)
        self.procedure.freeze(self.model)
        self._is_initialized = False
        self._feature_targets: FeatureTargets | None = None
        if self.train.feature_loss:  # Now, since a checkpoint would replace the weights that give them.
            self._feature_targets = self.task.feature_targets(self.model, data, hardware)
        # A network may hold infinities of its own, as in an attention mask.
        weights = self.model.state_dict()
        self._finite_at_start = [name for name, tensor in weights.items() if tensor.isfinite().all()]

        self.dtype = self.procedure.dtype(self.train, hardware)
        if hardware.device.type == "cpu" and self.dtype == torch.bfloat16:
            guard_small_maps()
        self.optimizer = make_optimizer(self.model, self.train, self.dtype)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=self.dtype == torch.float16)

        self.augmenter = make_augmenter(configuration, data)
        self._plain_augmenter = make_augmenter(configuration.plain(), data)
        self._first_augmented_step = augment_step(self.train, len(data.train))
        self._balanced: Tensor | None = None
        self.generator = torch.Generator(hardware.device)
        self._objective: nn.Module = self.task.objective(
            self.model, self.train, data, self.augmenter.jsd_weight, self.generator
        )

    @property
    def steps_done(self) -> int:
        return len(self.history) * self.steps_per_epoch + self.partial.steps

    def run_epoch(self) -> Epoch:
        """The next epoch, or the rest of it. The caller adds the result to `history`."""
        self.run_steps(self.steps_per_epoch - self.partial.steps)
        finished = self.partial
        self.partial = PartialEpoch()
        loss = finished.loss / self.steps_per_epoch
        return Epoch(
            epoch=len(self.history) + 1,
            loss=loss if math.isfinite(loss) else None,
            lr=learning_rate(self.train, self.steps_done, self.steps_per_epoch),
            seconds=finished.seconds,
        )

    def run_steps(self, count: int) -> None:
        """Go on within the current epoch. Stopping here and going on later changes nothing."""
        started = time.perf_counter()
        before = self.partial
        total_loss = torch.full((), before.loss, device=self.hardware.device)
        batches = itertools.islice(self.batches(), count)
        for step, (views, labels) in enumerate(batches, start=self.steps_done):
            lr = learning_rate(self.train, step, self.steps_per_epoch)
            total_loss += self.step(views, labels, lr)
        loss = self.ranks.mean(total_loss).item()  # The only wait for the device.
        random_states = self._random_states()
        seconds = before.seconds + time.perf_counter() - started
        self.partial = PartialEpoch(before.steps + count, loss, seconds, random_states)

    def batches(self) -> Iterator[tuple[list[Tensor], Labels]]:
        """The rest of the epoch's augmented batches, on the device. Mixed labels are N×K."""
        if not self.steps_done and not self._is_initialized:  # Not before, since a checkpoint spares this.
            self.task.initialize(self.model, self.configuration, self.data, self.hardware)
            self._is_initialized = True
        self.procedure.training_mode(self.model)
        self._seed_generators()
        order = self._order(epoch=len(self.history))[self.partial.steps :]
        plain_steps = max(self._first_augmented_step - self.steps_done, 0)
        yield from self._plain_batches(order[:plain_steps])
        yield from self._augmented_batches(order[plain_steps:])

    def _plain_batches(self, order: Tensor) -> Iterator[tuple[list[Tensor], Labels]]:
        """Those before `train.augment_from`, which are only flipped and cropped."""
        for images, labels, positions in self._images(order, at_once=1):
            views, labels = self._plain_augmenter.labelled(images, labels, self.generator)
            if self._feature_targets is not None:
                labels = self._feature_targets[positions]
            yield views, labels

    def _augmented_batches(self, order: Tensor) -> Iterator[tuple[list[Tensor], Labels]]:
        for images, labels, positions in self._images(order, at_once=self.batches_at_once):
            balanced = self.balanced_copy()
            if balanced is not None:
                balanced = balanced[positions]
            views, labels = self.augmenter.labelled(images, labels, self.generator, balanced)
            if self._feature_targets is not None:
                labels = self._feature_targets[positions]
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

    def _images(self, order: Tensor, at_once: int) -> Iterator[tuple[Tensor, Labels, Tensor]]:
        epoch = len(self.history)
        next_epochs = range(epoch + 1, self.train.epochs)[:EPOCHS_CROPPED_AHEAD]
        return self.data.train.training_batches(
            order.flatten(),
            self.batch_size * at_once,
            self.hardware.device,
            crop=self.train.crop,
            seed=stream_seed("augment", self.seed, epoch),
            workers=self.hardware.loaders,
            next_seeds=[stream_seed("augment", self.seed, later) for later in next_epochs],
        )

    def _seed_generators(self) -> None:
        """For the current epoch. If part of it is done, they go on from where they were."""
        epoch = len(self.history)
        rank_suffix = f" {self.ranks.rank}" if self.ranks.rank else ""
        augment_seed = stream_seed(f"augment{rank_suffix}", self.seed, epoch)
        self.generator.manual_seed(augment_seed)
        self.augmenter.reseed(augment_seed)
        torch.manual_seed(stream_seed(f"layers{rank_suffix}", self.seed, epoch))
        for name, generator in self._generators().items():
            if name in self.partial.random:
                generator.set_state(self.partial.random[name])

    def _random_states(self) -> dict[str, Tensor]:
        """Those of every rank's generators."""
        states_here = {name: generator.get_state() for name, generator in self._generators().items()}
        states: dict[str, Tensor] = {}
        for rank_states in self.ranks.gather(states_here):
            states |= rank_states
        return states

    def _generators(self) -> dict[str, torch.Generator]:
        """Named by device, since a state from one kind of device means nothing to another, and by rank."""
        device_type = self.hardware.device.type
        generators = {f"augment-{device_type}": self.generator, "layers-cpu": torch.default_generator}
        if device_type == "cuda" and torch.cuda.default_generators:
            generators["layers-cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        rank_suffix = f"-{self.ranks.rank}" if self.ranks.rank else ""
        return {name + rank_suffix: generator for name, generator in generators.items()}

    def balanced_copy(self) -> Tensor | None:
        """When BaSS comes first its result is fixed, so resident images are balanced only once."""
        tau = self.augmenter.leading_tau
        split = self.data.train
        if self._balanced is None and tau is not None and isinstance(split, ResidentSplit):
            self._balanced = balance_uint8(split.on(self.hardware.device)[0], tau)
        return self._balanced

    def step(self, views: list[Tensor], labels: Labels, lr: float) -> Tensor:
        """One optimiser step. Returns the mean loss, still on the device."""
        device = views[0].device
        is_mixed = self.dtype != torch.float32
        passes = min(self.train.accumulate, max(len(labels) // 2, 1))  # Batch norm needs two images.
        split_views = [view.tensor_split(passes) for view in views]
        total = torch.zeros((), device=device)
        start = 0
        for number, inputs in enumerate(zip(*split_views, strict=True), start=1):
            stop = start + len(inputs[0])
            targets = labels[start:stop]
            share_of_batch = len(targets) / len(labels)
            with self._objective_for_pass(is_last=number == passes) as objective:
                with torch.autocast(device.type, self.dtype, enabled=is_mixed):
                    loss = objective(inputs, targets) * share_of_batch
                self.scaler.scale(loss).backward()
            total += loss.detach()
            start = stop
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_share", 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return total

    @contextmanager
    def _objective_for_pass(self, *, is_last: bool) -> Iterator[nn.Module]:
        """The objective for one pass. Ranks average their gradients after a step's last."""
        if self.ranks.group is None:
            yield self._objective
        elif is_last:
            yield self._parallel
        else:
            with self._parallel.no_sync():
                yield self._parallel

    @cached_property
    def _parallel(self) -> DistributedDataParallel:
        """Made at the first step, since it gives every rank the weights that rank 0 then has."""
        is_built_in = bool(self.configuration.model.name)
        return DistributedDataParallel(
            self._objective, process_group=self.ranks.group, find_unused_parameters=not is_built_in
        )

    def has_diverged(self) -> bool:
        if self.history and self.history[-1].loss is None:
            return True
        weights = self.model.state_dict()
        is_finite = [weights[name].isfinite().all() for name in self._finite_at_start]
        return not torch.stack(is_finite).all()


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
