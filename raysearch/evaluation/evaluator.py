"""The models and images that evaluations measure, on one device."""

import copy
import time
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor, nn

from raysearch.attacks.modes import exact_convolutions
from raysearch.evaluation.base import Result
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.jobs import MODELS_PER_JOB, Job, Subject
from raysearch.evaluation.loading import trained_model
from raysearch.evaluation.scoring import Batches, chunk_size
from raysearch.store.records import Score, read_weights
from raysearch.training.hardware import Hardware
from raysearch.training.layout import place, place_reference


class Evaluator:
    def __init__(self, context: RunContext, hardware: Hardware) -> None:
        self.context, self.hardware = context, hardware
        self.model = lru_cache(MODELS_PER_JOB)(self._load)
        """A subject's model: on the device, in eval mode, and taking pixels in [0, 1]."""

    def run(self, job: Job) -> list[Score]:
        """A score for each of the job's subjects."""
        started, alike, results = time.perf_counter(), defaultdict(list), dict[Subject, Result]()
        for subject in job.subjects:
            alike[self.context.framings.get(subject.reference or "")].append(subject)
        with exact_convolutions():
            for framing, subjects in alike.items():
                evaluator = self._reframed(*framing) if framing else self
                results |= zip(subjects, job.evaluation.measure(evaluator, subjects), strict=True)
        seconds = (time.perf_counter() - started) / len(results)
        return [job.evaluation.score(results[subject], seconds) for subject in job.subjects]

    def _reframed(self, crop_fraction: float, interpolation: str) -> "Evaluator":
        """With the same loaded models."""
        other = copy.copy(self)
        other.context = replace(self.context, data=self.context.data.reframed(crop_fraction, interpolation))
        return other

    def batches(self, split: str, start: int = 0, stop: int | None = None) -> Batches:
        data, hardware = self.context.data, self.hardware
        return data.split(split).batches(
            chunk_size(data.shape), hardware.device, start, stop, hardware.loaders
        )

    def images(self, split: str, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """Float N×C×H×W in [0, 1], and their labels."""
        images, labels = zip(*self.batches(split, start, stop), strict=True)
        return torch.cat(images) / 255, torch.cat(labels)

    def _load(self, subject: Subject) -> nn.Module:
        context, device = self.context, self.hardware.device
        if subject.reference:
            source = context.spec.finished_models[subject.reference]
            return place_reference(context.reference(subject.reference), source, device).requires_grad_(False)
        assert subject.trial_id and subject.configuration
        weights = read_weights(context.folder, subject.trial_id, subject.weights)
        model = trained_model(context.spec.model, subject.configuration.train, context.facts, weights)
        return place(model, context.spec.model, context.facts.shape, device).requires_grad_(False)
