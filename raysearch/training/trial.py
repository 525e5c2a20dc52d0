"""One trial from its checkpoint, if it has one, to its record."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from raysearch.data import Dataset
from raysearch.spec import Spec
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.records import CHECKPOINT, WEIGHTS, Epoch, TrialRecord, checksum, trial_file
from raysearch.training.checkpoint import restore, snapshot, to_bytes
from raysearch.training.hardware import Hardware
from raysearch.training.trainer import Trainer

VALIDATION_BATCH = 250


@dataclass(frozen=True)
class TrialRunner:
    """Trains trials, and writes their checkpoints and weights. Saving the record is left to the driver."""

    spec: Spec
    data: Dataset
    folder: Folder
    hardware: Hardware
    on_damage: Callable[[str], None]
    """Told the name of a checkpoint that is damaged. Training then starts over."""

    def train(
        self, trial: Trial, rungs: Collection[int], on_epoch: Callable[[list[Epoch]], None]
    ) -> TrialRecord:
        """Train to the last epoch, or until the loss is no longer finite.

        After each epoch in `rungs`, validation accuracy is measured and a checkpoint is saved, since
        `on_epoch` may then end the trial.
        """
        resources, checkpoint = self.spec.resources, trial_file(trial.trial_id, CHECKPOINT)
        trainer = Trainer(self.spec.model, trial.configuration, trial.seed, self.data, self.hardware)
        self._resume(trainer, checkpoint)
        if resources.compile:
            # Only the network, so that W, σ, τ and γ never cause a new graph or a miss in the disk cache.
            trainer.model.body.compile()
        last_saved = time.monotonic()
        while True:
            epoch = trainer.run_epoch()
            if epoch.epoch in rungs:
                epoch = epoch.model_copy(update={"accuracy": _validation_accuracy(trainer)})
            trainer.history.append(epoch)
            if trainer.has_diverged():
                cause = (
                    f"The loss or the weights stopped being finite in epoch {epoch.epoch}; lower `train.lr`."
                )
                return self._record(trial, trainer, status="diverged", error=cause)
            if epoch.epoch == trainer.train.epochs:
                break
            if epoch.epoch in rungs or time.monotonic() - last_saved >= resources.checkpoint_seconds:
                self.folder.write(checkpoint, snapshot(trainer))
                last_saved = time.monotonic()
            on_epoch(trainer.history)
        weights = to_bytes(trainer.model.state_dict())
        self.folder.write(trial_file(trial.trial_id, WEIGHTS), weights)
        return self._record(
            trial, trainer, status="completed", weights=checksum(weights), weights_bytes=len(weights)
        )

    def _resume(self, trainer: Trainer, checkpoint: str) -> None:
        if (saved := self.folder.read(checkpoint)) is not None and not restore(trainer, saved):
            self.on_damage(checkpoint)

    def _record(self, trial: Trial, trainer: Trainer, **outcome: Any) -> TrialRecord:
        place = {"device": self.hardware.name, "threads": self.hardware.threads}
        precision = str(trainer.dtype).removeprefix("torch.")
        return TrialRecord.of(trial, epochs=trainer.history, precision=precision, **place, **outcome)


@torch.no_grad()
def _validation_accuracy(trainer: Trainer) -> float:
    model, split, hardware = trainer.model.eval(), trainer.data.validation, trainer.hardware
    batches = split.batches(VALIDATION_BATCH, hardware.device, workers=hardware.loaders)
    return float(sum((model(images / 255).argmax(1) == labels).sum() for images, labels in batches)) / len(
        split
    )
