"""How fast this machine does each kind of work, from a few real steps."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from raysearch.attacks.modes import exact_convolutions
from raysearch.data import gpu_cache
from raysearch.data.split import Labels, StreamedSplit, to_float
from raysearch.hardware import Hardware, torch_settings, usable_gpu_count
from raysearch.measure.context import RunContext
from raysearch.measure.damaged_batches import corrupted
from raysearch.measure.latency import processor_name
from raysearch.pipeline.execution.in_process import hardware_here
from raysearch.pipeline.execution.resources import Capacity, Share, request_for
from raysearch.spec import Configuration
from raysearch.spec.augment import leaves
from raysearch.spec.consistency import split_at_loss
from raysearch.spec.identity import digest
from raysearch.store.atomic import written_whole
from raysearch.store.cache_folder import cache_folder
from raysearch.training.trainer import Trainer, make_augmenter, make_model

FEW_IMAGES = 64
"""Enough to time a gradient or a corruption."""
FEW_LARGE_IMAGES = 16
"""Enough to time anything on large images with a CPU."""
SECONDS_PER_PARAMETER = 4e-8
"""To build a network and read or write its weights: about a second for DINOv2-small."""
EXPORT_SECONDS_PER_TENSOR = 0.04
"""To export a network to ONNX, which takes time by its layers: five seconds for ResNet-18."""
KEPT_MODELS = 5
KEPT_SECONDS = 3600
"""Times are reused for this long, so that `run` makes the plan that `plan` has just shown."""


class Stopwatch:
    """Seconds per image on one worker while the others rest. It times each thing once, when first asked.

    It leaves torch's settings and random state as they were.
    """

    def __init__(self, context: RunContext, *, in_process: bool = False, reuse: bool = False) -> None:
        """With `reuse`, times from the last hour are taken from the cache, and new ones are left there."""
        self._context = context
        self.in_process = in_process
        self.hardware, self.workers = _workers_here(context, in_process)
        self._times: dict[str, float] = {}
        self._models: dict[object, nn.Module] = {}
        machine = [
            processor_name(),
            self.hardware.name,
            self.hardware.threads,
            self.workers,
            torch.__version__,
        ]
        images = [context.data.test.fingerprint, context.data.test.resident, context.spec.code]
        self._file = cache_folder() / "times" / f"{digest([machine, images])}.json" if reuse else None
        self._began = time.time()
        self._recall()

    def decode(self) -> float:
        """To decode one image that no cache has. Threads share that work."""
        test = self._context.data.test
        device = self.hardware.device
        if test.resident:
            return 0.0
        if isinstance(test, StreamedSplit):  # Otherwise the call that warms up would fill the caches.
            test = replace(test, cached=False)

        def measure() -> float:
            count = min(FEW_LARGE_IMAGES, len(test))
            return self._time(lambda: list(test.batches(count, device, stop=count)), 0.1) / count

        return self._once(["decode"], measure) / self.hardware.threads

    def forward(self, configuration: Configuration | None) -> float:
        """To score one image. None stands for the first model that the run was given."""

        def measure() -> float:
            model = self._model_of(configuration)
            task = self._context.task
            images, labels = self._batch
            pixels = to_float(images)
            with exact_convolutions():
                return self._time(lambda: task.accumulator().add(model, pixels, labels), 0.6) / len(images)

        return self._once(["forward", self._network(configuration)], measure)

    def gradient(self, configuration: Configuration | None) -> float:
        """To take the gradient with respect to one image. An ONNX file has none, and is not attacked."""
        if configuration is None and next(iter(self._context.spec.finished_models.values())).is_onnx:
            return 0.0

        def measure() -> float:
            model = self._model_of(configuration)
            pixels = to_float(self._batch[0][:FEW_IMAGES]).requires_grad_()
            with exact_convolutions():
                return self._time(lambda: torch.autograd.grad(model(pixels).sum(), pixels), 0.5) / len(pixels)

        return self._once(["gradient", self._network(configuration)], measure)

    def load(self, configuration: Configuration | None) -> float:
        """To build the network and move its weights to or from the disk, once."""

        def measure() -> float:
            return sum(weight.numel() for weight in self._model_of(configuration).parameters())

        return SECONDS_PER_PARAMETER * self._once(["parameters", self._network(configuration)], measure)

    def export(self, configuration: Configuration) -> float:
        """To export the network and time that file, once, if the cache does not have its graph."""

        def measure() -> float:
            return len(self._model_of(configuration).state_dict())

        return EXPORT_SECONDS_PER_TENSOR * self._once(["tensors", self._network(configuration)], measure)

    def fit(self, configuration: Configuration, rows: int) -> float:
        """To fit the last layer to this many features."""
        data = self._context.data

        def measure() -> float:
            return self._context.task.fit_seconds(self._model_of(configuration), data, len(data.train))

        return self._once(["fit", self._network(configuration)], measure) * rows / len(data.train)

    def step(self, configuration: Configuration) -> float:
        """To train on one image, apart from reading and augmenting it."""
        train = configuration.train
        has_views = bool(split_at_loss(configuration.augment, train.consistency)[2])
        recipe = train.model_dump(include={"loss", "batch_size", "devices", "accumulate", "adversarial"})
        recipe |= train.model_dump(include={"precision", "optimizer", "freeze"})

        def measure() -> float:
            timed = configuration.throughout().with_train(head="random", feature_loss=0.0)
            trainer = Trainer(timed, 0, self._context.data, self.hardware, download=False)
            views, labels = next(trainer.batches())
            return self._time(lambda: trainer.step(views, labels, 0.0), 1.5) / len(labels)

        return self._once(["step", self._network(configuration), recipe, has_views], measure)

    def augment(self, configuration: Configuration) -> float:
        """To augment one image. Steps of the same kinds are taken to cost the same."""
        data = self._context.data
        device = self.hardware.device
        kinds = [step.title for step in leaves(configuration.augment)]

        def measure() -> float:
            augmenter = make_augmenter(configuration.throughout(), data)
            generator = torch.Generator(device).manual_seed(0)
            order = torch.arange(min(len(self._batch[0]), len(data.train)))
            batches = data.train.training_batches(order, len(order), device, crop=False, seed=0, workers=0)
            images, labels, _ = next(batches)

            def draw_each_choice() -> None:
                for _ in range(max(len(kinds), 1)):
                    augmenter.labelled(images, labels, generator)

            return self._time(draw_each_choice, 0.1) / max(len(kinds), 1) / len(order)

        return self._once(["augment", kinds], measure)

    def corrupt(self, name: str) -> float:
        """To give one image this corruption."""

        def measure() -> float:
            images, labels = self._batch
            few = images[:FEW_IMAGES], labels[:FEW_IMAGES]
            return self._time(lambda: next(corrupted([few], name, 3, self._context.task)), 0) / len(few[0])

        return self._once(["corrupt", name], measure)

    def crowding(self) -> float:
        """How many times longer work takes when every worker is busy, as two threads of one core are."""
        if self.workers == 1 or self.hardware.device.type != "cpu":
            return 1.0

        def multiply(_: object) -> float:
            matrix = torch.ones(384, 384)
            return self._time(lambda: matrix @ matrix, 0.3)

        def measure() -> float:
            alone = multiply(None)
            with ThreadPoolExecutor(self.workers, initializer=self._set_threads) as pool:
                together = sum(pool.map(multiply, range(self.workers))) / self.workers
            return max(together / alone, 1.0)

        return self._once(["crowding"], measure)

    def _set_threads(self) -> None:
        torch.set_num_threads(self.hardware.threads)

    @property
    def _takes_few_images(self) -> bool:
        return self._context.data.large and self.hardware.device.type == "cpu"

    @cached_property
    def _batch(self) -> tuple[Tensor, Labels]:
        data = self._context.data
        size = FEW_LARGE_IMAGES if self._takes_few_images else self._context.task.chunk_size(data.shape)
        return next(data.test.batches(size, self.hardware.device))

    @staticmethod
    def _network(configuration: Configuration | None) -> object:
        return configuration and (configuration.model, configuration.train.balance is not None)

    def _model_of(self, configuration: Configuration | None) -> nn.Module:
        """Without its trained weights."""
        network = self._network(configuration)
        if network in self._models:
            return self._models[network]
        if len(self._models) == KEPT_MODELS:
            self.rest()
        context = self._context
        device = self.hardware.device
        model: nn.Module
        if configuration is None:
            name, source = next(iter(context.spec.finished_models.items()))
            model = context.task.place_reference(context.reference(name), source, device)
        else:
            built = make_model(configuration, context.data, download=False)
            model = context.task.place(built, configuration.model, context.data.shape, device)
        self._models[network] = model.eval().requires_grad_(False)
        return model

    def rest(self) -> None:
        """Give the device's memory back. Later questions are still answered."""
        self._models.clear()
        gpu_cache.release()
        torch.cuda.empty_cache()

    def _time(self, action: Callable[[], object], budget: float) -> float:
        """The mean of as many calls as fit in `budget` seconds, after one that warms up."""
        action()
        self.hardware.wait()
        started = time.perf_counter()
        calls = 0
        while not calls or time.perf_counter() - started < budget:
            action()
            calls += 1
        self.hardware.wait()
        return (time.perf_counter() - started) / calls

    def _once(self, question: list[object], measure: Callable[[], float]) -> float:
        key = digest(repr(question))
        if key not in self._times:
            with torch_settings(self.hardware):
                self._times[key] = measure()
            self._keep()
        return self._times[key]

    def _recall(self) -> None:
        if self._file is None:
            return
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # Then it is timed again.
            began, times = json.loads(self._file.read_bytes())
            if 0 <= time.time() - began < KEPT_SECONDS:
                self._times = {key: float(seconds) for key, seconds in times.items()}
                self._began = began

    def _keep(self) -> None:
        if self._file:
            content = json.dumps([self._began, self._times]).encode()
            with contextlib.suppress(OSError), written_whole(self._file) as file:
                file.write(content)


def _workers_here(context: RunContext, in_process: bool) -> tuple[Hardware, int]:
    """What each worker computes with, and how many work at once."""
    spec = context.spec
    if in_process:
        return hardware_here(spec.resources, spec.most_devices), 1
    capacity = Capacity({"here": Share(os.cpu_count() or 1, usable_gpu_count())}, [])
    request = request_for(spec.resources, capacity, spec.trial_count)
    workers = capacity.slots(request)
    if request.gpu:  # Trials that share a GPU also share its speed.
        workers = min(workers, torch.cuda.device_count())
    return Hardware(torch.device("cuda" if request.gpu else "cpu"), max(int(request.cpu), 1)), workers
