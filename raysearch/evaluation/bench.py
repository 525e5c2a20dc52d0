"""One process's place of work: it trains trials and performs jobs, and records each result as it ends."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn

from raysearch.analysis import analyze
from raysearch.attacks.modes import exact_convolutions
from raysearch.corruptions import Official
from raysearch.data import Dataset, Split
from raysearch.errors import StorageError
from raysearch.evaluation.attacking import attack_shard
from raysearch.evaluation.loading import trained_model
from raysearch.evaluation.samples import sample_strip
from raysearch.evaluation.scoring import Batches, Result, chunk_size, corrupted, on_shared_images, under_noise
from raysearch.models import load_reference
from raysearch.spec import Spec
from raysearch.spec.code import Sources
from raysearch.spec.evaluations import DATA, MODELS_PER_JOB, Evaluation, Job, Subject
from raysearch.spec.final import Analyses
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.manifest import DataFacts
from raysearch.store.records import Epoch, Records, Score
from raysearch.training.hardware import Hardware
from raysearch.training.trial import train_trial


@dataclass(frozen=True)
class Materials:
    """All that a worker needs. It travels once to each node, so workers never read the driver's files."""

    folder: Folder
    spec: Spec
    data: Dataset
    facts: DataFacts
    official: Official | None
    sources: Sources
    exported: dict[str, bytes]
    """The `.pt2` references, by name."""

    @property
    def streamed(self) -> dict[str, Split | Official]:
        """The files that each node must reach for itself, by their description."""
        splits = {"training": self.data.train, "test": self.data.test}
        files: dict[str, Split | Official] = {
            f"the {name} images of {self.spec.data.source}": split
            for name, split in splits.items()
            if not split.resident
        }
        return files | ({f"the files of {self.official.name}": self.official} if self.official else {})

    def reference(self, name: str) -> nn.Module:
        data, model = self.data, self.spec.references[name]
        statistics = {"mean": data.mean, "std": data.std}
        return load_reference(
            model, shape=data.shape, classes=len(data.classes), exported=self.exported.get(name), **statistics
        )


class Bench:
    def __init__(self, materials: Materials, hardware: Hardware) -> None:
        self.materials, self.hardware = materials, hardware
        self._model = lru_cache(MODELS_PER_JOB)(self._load)

    def complete(
        self,
        trial: Trial,
        evaluations: Sequence[Evaluation],
        *,
        rungs: Collection[int] = (),
        on_epoch: Callable[[list[Epoch]], None] = lambda history: None,
    ) -> list[str]:
        """Train and score a trial, as far as it has no record. Returns the damaged files that were redone."""
        materials, records = self.materials, Records(self.materials.folder)
        record = records.intact_trial(trial.trial_id)
        records.damaged.clear()  # The driver has named these already.
        if record is None or record.status in ("failed", "pruned"):
            arguments = (trial, materials.spec, materials.data, records, self.hardware)
            record = train_trial(*arguments, rungs=rungs, on_epoch=on_epoch)
        damaged = list(records.damaged)
        if record.weights:
            subject = Subject.trained(record.weights, record.trial_id, trial.configuration)
            try:
                for evaluation in evaluations:
                    if records.score(subject.key, evaluation.evaluation_id) is None:
                        self.perform(Job(evaluation, (subject,)))
            finally:
                self._model.cache_clear()
        return damaged

    def perform(self, job: Job) -> None:
        evaluation, started = job.evaluation, time.perf_counter()
        with exact_convolutions():
            results = self.measure(evaluation, job.subjects)
        records, seconds = Records(self.materials.folder), (time.perf_counter() - started) / len(results)
        for subject, result in zip(job.subjects, results, strict=True):
            records.save_score(subject.key, Score.of(evaluation, seconds=seconds, **result))

    def measure(self, evaluation: Evaluation, subjects: Sequence[Subject]) -> list[Result]:
        settings = evaluation.settings
        if evaluation.kind == "samples":
            configurations = filter(None, (subject.configuration for subject in subjects))
            return [{"details": {"png": sample_strip(each, self.materials.data)}} for each in configurations]
        if evaluation.kind == "analysis":
            return [self._analyze(evaluation, subject) for subject in subjects]
        models = [self._model(subject) for subject in subjects]
        if evaluation.kind == "gaussian":
            return [
                under_noise(model, self._batches(settings["split"]), settings["sigmas"]) for model in models
            ]
        if evaluation.kind == "balanced":
            return on_shared_images(models, self._batches(settings["split"]), {"": True})
        if evaluation.kind == "corruption":
            conditions = {"": False, "balanced": True} if settings["balanced_images"] else {"": False}
            return on_shared_images(models, self._cell(evaluation), conditions)
        images, labels = self._slice(settings["split"], settings["start"], settings["stop"])
        return [
            attack_shard(model, images, labels, settings, subject.threat_model)
            for model, subject in zip(models, subjects, strict=True)
        ]

    def _analyze(self, evaluation: Evaluation, subject: Subject) -> Result:
        settings = Analyses.model_validate(evaluation.settings["analyses"])
        images, labels = self._slice("test", 0, min(settings.images, len(self.materials.data.test)))
        model = None if subject == DATA else self._model(subject)
        finding = analyze(evaluation.settings["name"], model, images, labels, settings)
        return {"details": {"tables": finding.tables, "note": finding.note}}

    def _batches(self, split: str, start: int = 0, stop: int | None = None) -> Batches:
        data, hardware = self.materials.data, self.hardware
        return data.split(split).batches(
            chunk_size(data.shape), hardware.device, start, stop, hardware.loaders
        )

    def _slice(self, split: str, start: int, stop: int) -> tuple[Tensor, Tensor]:
        images, labels = zip(*self._batches(split, start, stop), strict=True)
        return torch.cat(images) / 255, torch.cat(labels)

    def _cell(self, evaluation: Evaluation) -> Batches:
        name, severity, count = (evaluation.settings[key] for key in ("name", "severity", "images"))
        official, device = self.materials.official, self.hardware.device
        if official is None:
            return corrupted(self._batches("test", stop=count), name, severity)
        batches = official.batches(name, severity, chunk_size(self.materials.data.shape))
        return ((images.to(device), labels.to(device)) for images, labels in batches)

    def _load(self, subject: Subject) -> nn.Module:
        materials, records = self.materials, Records(self.materials.folder)
        if subject.reference:
            return materials.reference(subject.reference).to(self.hardware.device).requires_grad_(False)
        record = records.trial(subject.trial_id or "")
        if record is None or subject.configuration is None:
            raise StorageError(f"The record of trial {subject.trial_id} is gone from {materials.folder}")
        train = subject.configuration.train
        model = trained_model(materials.spec.model, train, materials.facts, records.weights(record))
        model.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model.requires_grad_(False)
