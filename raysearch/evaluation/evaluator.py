"""The models and images that evaluations measure, on one device."""

import copy
import time
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor, nn

from raysearch.attacks.modes import exact_convolutions
from raysearch.evaluation.base import Evaluation, Result
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.jobs import MODELS_PER_JOB, Job, Subject
from raysearch.evaluation.loading import trained_model
from raysearch.evaluation.passes import InPasses, Limits
from raysearch.evaluation.scoring import Batches
from raysearch.store.records import Score, read_weights
from raysearch.training.hardware import Hardware


class Evaluator:
    def __init__(self, context: RunContext, hardware: Hardware) -> None:
        self.context, self.hardware, self.task = context, hardware, context.task
        self.loaded = lru_cache(MODELS_PER_JOB)(self._load)
        """A subject's model as it was trained: on the device, in eval mode, and taking pixels in [0, 1]."""
        self._limits: dict[str, Limits] = defaultdict(Limits)
        """For each kind of evaluation, what has been found to fit."""
        self._pass_size: int | None = None

    def model(self, subject: Subject) -> nn.Module:
        return self.in_passes(self.loaded(subject))

    def in_passes(self, model: nn.Module) -> nn.Module:
        """So that any batch fits the device's memory."""
        return InPasses(model, self._pass_size) if self._pass_size else model

    def run(self, job: Job) -> list[Score]:
        """A score for each of the job's subjects."""
        started, kind, results = time.perf_counter(), job.evaluation.kind, dict[Subject, Result]()
        while waiting := [subject for subject in job.subjects if subject not in results]:
            limits = self._limits[kind]
            try:
                results |= self._measure_some(job.evaluation, waiting, limits)
            except torch.OutOfMemoryError:
                self._limits[kind] = limits.lowered(self.loaded.cache_info().currsize)
        seconds = (time.perf_counter() - started) / len(results)
        return [job.evaluation.score(results[subject], seconds) for subject in job.subjects]

    def _measure_some(
        self, evaluation: Evaluation, waiting: list[Subject], limits: Limits
    ) -> dict[Subject, Result]:
        """As many as fit, of those that see the same images as the first."""
        framings = [self.context.framings.get(subject.reference or "") for subject in waiting]
        alike = [subject for subject, own in zip(waiting, framings, strict=True) if own == framings[0]]
        if limits != Limits():
            self.loaded.cache_clear()
        subjects, self._pass_size = alike[: limits.models], limits.images
        evaluator = self._reframed(*framings[0]) if framings[0] else self
        with exact_convolutions():
            return dict(zip(subjects, evaluation.measure(evaluator, subjects), strict=True))

    def _reframed(self, crop_fraction: float, interpolation: str) -> "Evaluator":
        """With the same loaded models."""
        other = copy.copy(self)
        other.context = replace(self.context, data=self.context.data.reframed(crop_fraction, interpolation))
        return other

    def batches(self, split: str, start: int = 0, stop: int | None = None) -> Batches:
        data, hardware = self.context.data, self.hardware
        return data.split(split).batches(
            self.task.chunk_size(data.shape), hardware.device, start, stop, hardware.loaders
        )

    def images(self, split: str, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """Float N×C×H×W in [0, 1], and their labels."""
        images, labels = zip(*self.batches(split, start, stop), strict=True)
        return torch.cat(images) / 255, torch.cat(labels)

    def _load(self, subject: Subject) -> nn.Module:
        context, device = self.context, self.hardware.device
        if subject.reference:
            source = context.spec.finished_models[subject.reference]
            reference = self.task.place_reference(context.reference(subject.reference), source, device)
            return reference.requires_grad_(False)
        assert subject.trial_id and subject.configuration
        weights = read_weights(context.folder, subject.trial_id, subject.weights)
        model = trained_model(context.spec.model, subject.configuration.train, context.facts, weights)
        placed: nn.Module = self.task.place(model, context.spec.model, context.facts.shape, device)
        return placed.requires_grad_(False)
