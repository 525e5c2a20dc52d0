"""The models and images that evaluations measure, on one device and within its memory."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from raysearch.attacks.modes import exact_convolutions
from raysearch.data import Dataset, gpu_cache
from raysearch.data.batch_keys import with_derived_key
from raysearch.data.split import Batches
from raysearch.evaluation.base import MODELS_PER_JOB, Evaluation, Job, Result
from raysearch.evaluation.models import EvaluatedModel
from raysearch.evaluation.spread import Window
from raysearch.hardware import Hardware
from raysearch.measure.context import RunContext, Views
from raysearch.measure.kinds import MEASUREMENTS
from raysearch.store.records import Score
from raysearch.store.weights import read_weights

FIRST_SPLIT = 128
UNDAMAGED = ("shifted", "mistakes", "boxes")
"""The kinds of evaluation that change no image, in which each model gets them at its own size."""
TOO_SMALL = (
    "Out of GPU memory, even with one model and one image in a pass. Give each task more of a GPU with "
    "`resources.gpu`, or lower an attack's `shard`. Neither trains anything again."
)


@dataclass(frozen=True)
class Limits:
    """How much an evaluation may hold on the device at once."""

    models: int = MODELS_PER_JOB
    """On the device at once."""
    images: int | None = None
    """In one pass through a model. None for a whole batch."""

    def lowered(self, models_loaded: int) -> "Limits":
        """What to try after running out of memory: first fewer models, then smaller passes."""
        if models_loaded > 1:
            return Limits(models_loaded // 2, self.images)
        if self.images == 1:
            raise MemoryError(TOO_SMALL)
        if self.images is None:
            return Limits(1, FIRST_SPLIT)
        return Limits(1, self.images // 2)


class InPasses(nn.Module):
    """A model in eval mode that takes any batch, `size` images at a time.

    For a gradient each pass is computed again, so that only one pass's activations are held.
    """

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__()
        self.model = model
        self.size = size
        self.training = False

    def forward(self, images: Tensor, sizes: Sequence[tuple[int, int]] | None = None) -> Any:
        if sizes is not None:  # A model of padded images returns a list.
            passes = (slice(start, start + self.size) for start in range(0, len(images), self.size))
            return [found for part in passes for found in self.model(images[part], sizes[part])]
        parts = images.tensor_split(math.ceil(len(images) / self.size))
        if len(parts) > 1 and images.requires_grad and torch.is_grad_enabled():
            return torch.cat([checkpoint(self.model, part, use_reentrant=False) for part in parts])
        keyed = [
            with_derived_key(part, images, "pass", number, len(parts)) for number, part in enumerate(parts)
        ]
        return torch.cat([self.model(part) for part in keyed])


class Evaluator:
    """Runs jobs on one device. It loads the models, serves the images, and retries in less memory."""

    def __init__(self, context: RunContext, hardware: Hardware) -> None:
        self.context = context
        self.hardware = hardware
        self.task = context.task
        self._data = context.data
        """The run's own, also in a copy that serves other images."""
        self.loaded = lru_cache(MODELS_PER_JOB)(self._load)
        """A model's module as it was trained: on the device, in eval mode, and taking pixels in [0, 1]."""
        self._shared = lru_cache(MODELS_PER_JOB)(self._share_backbone)
        self._limits: dict[str, Limits] = defaultdict(Limits)
        """For each kind of evaluation, what has been found to fit."""
        self._pass_size: int | None = None
        gpu_cache.release()  # Of any earlier run in this process.

    def model(self, evaluated: EvaluatedModel) -> nn.Module:
        """For scoring, with no gradient."""
        if evaluated.configuration and evaluated.configuration.adaptation.keeps_backbone:
            return self.in_passes(self._shared(evaluated))
        return self.in_passes(self.loaded(evaluated))

    def forget_models(self) -> None:
        self._shared.cache_clear()
        self.loaded.cache_clear()

    def _share_backbone(self, evaluated: EvaluatedModel) -> nn.Module:
        return self.task.with_shared_backbone(self.loaded(evaluated), self.context.data)

    def in_passes(self, model: nn.Module) -> nn.Module:
        """So that any batch fits the device's memory."""
        return InPasses(model, self._pass_size) if self._pass_size else model

    def run(self, job: Job) -> list[Score]:
        """For each of the job's models in turn: its score, and those of the evaluation's `beside`."""
        started = time.perf_counter()
        kind = job.evaluation.kind
        results: dict[EvaluatedModel, Result] = {}
        while waiting := [evaluated for evaluated in job.models if evaluated not in results]:
            limits = self._limits[kind]
            try:
                results |= self._measure_some(job.evaluation, waiting, limits)
            except torch.OutOfMemoryError:
                gpu_cache.release()
                self._limits[kind] = limits.lowered(self.loaded.cache_info().currsize)
        seconds = (time.perf_counter() - started) / len(results)
        return [score for model in job.models for score in job.evaluation.scores(results[model], seconds)]

    def _measure_some(
        self, evaluation: Evaluation, waiting: list[EvaluatedModel], limits: Limits
    ) -> dict[EvaluatedModel, Result]:
        """As many as fit, of those that see the same images as the first."""
        data = self._data_for(waiting[0], evaluation)
        alike = [model for model in waiting if self._data_for(model, evaluation) is data]
        models = alike[: limits.models]
        if limits != Limits():
            self.forget_models()
        self._pass_size = limits.images
        evaluator = self._reframed(data) if data else self
        with exact_convolutions():
            results = MEASUREMENTS[evaluation.kind](evaluation, evaluator, models)
        return dict(zip(models, results, strict=True))

    def _data_for(self, evaluated: EvaluatedModel, evaluation: Evaluation) -> Dataset | None:
        """The images as this model gets them in this evaluation. None stands for the run's own."""
        views = self._views(evaluated)
        return views.clean if evaluation.kind in UNDAMAGED else views.damaged

    def _views(self, evaluated: EvaluatedModel) -> Views:
        return self.context.views.get(evaluated.reference or "", Views())

    def clean_batches(self, evaluated: EvaluatedModel, split: str) -> Batches | None:
        """At the model's own size. None if they are the images that are damaged."""
        views = self._views(evaluated)
        if views.clean is views.damaged:
            return None
        return self._reframed(views.clean or self._data).batches(split)

    def _reframed(self, data: Dataset) -> "Evaluator":
        """With the same loaded models."""
        other = copy.copy(self)
        other.context = replace(self.context, data=data)
        return other

    def batches(self, split: str, start: int = 0, stop: int | None = None) -> Batches:
        data = self.context.data
        hardware = self.hardware
        return data.split(split).batches(
            self.task.chunk_size(data.shape), hardware.device, start, stop, hardware.loaders
        )

    def cell_batches(self, split: str, images: int, window: Window | None) -> Batches:
        """The clean images of a corruption's cell."""
        ranges = window.ranges(images) if window else [(0, images)]
        for start, stop in ranges:
            yield from self.batches(split, start, stop)

    def images(self, split: str, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """Float N×C×H×W in [0, 1], and their labels."""
        images, labels = zip(*self.batches(split, start, stop), strict=True)
        return torch.cat(images) / 255, torch.cat(labels)

    def _load(self, evaluated: EvaluatedModel) -> nn.Module:
        context = self.context
        device = self.hardware.device
        if evaluated.reference:
            source = context.spec.finished_models[evaluated.reference]
            reference = self.task.place_reference(context.reference(evaluated.reference), source, device)
            return reference.requires_grad_(False)
        assert evaluated.trial_id and evaluated.configuration
        weights = read_weights(context.folder, evaluated.trial_id, evaluated.weights)
        model = self.task.load_trained(evaluated.configuration, context.facts, weights)
        placed: nn.Module = self.task.place(model, evaluated.configuration.model, context.facts.shape, device)
        return placed.requires_grad_(False)
