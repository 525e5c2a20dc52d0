"""A trial or a shared start, from its checkpoint if it has one, to its record."""

import platform
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raysearch.data import Dataset
from raysearch.data.split import to_float
from raysearch.evaluation.outcomes import PerImage
from raysearch.hardware import Hardware
from raysearch.spec import Spec
from raysearch.spec.trial import Start, Trial
from raysearch.store.folder import Folder
from raysearch.store.layout import CHECKPOINT, WEIGHTS, start_file, trial_file
from raysearch.store.records import Epoch, StartRecord, TrialRecord
from raysearch.store.seals import checksum
from raysearch.store.weights import BACKBONE_KEY, save_backbone
from raysearch.training.checkpoint import as_tensor, restore, snapshot, to_bytes
from raysearch.training.parallel import Launcher, leading
from raysearch.training.trainer import Trainer, trainer_for

VALIDATION_BATCH = 250
WATCHED_IMAGES = 500
WATCHED_SHARE = 0.05
"""After each epoch this many validation images are scored or, if that is more, this share of the training
set's size. A forward pass costs a third of a step, so that is a few percent of an epoch."""
OnEpoch = Callable[[list[Epoch]], None]


@dataclass(frozen=True)
class TrialRunner:
    """Trains trials, and writes their checkpoints and weights. Saving the record is left to the driver."""

    spec: Spec
    data: Dataset
    folder: Folder
    hardware: Hardware
    on_damage: Callable[[str], None]
    """Told the name of a checkpoint that is damaged. Training then starts over."""
    launcher: Launcher | None = None
    """Starts the other ranks of a trial with `train.devices`."""

    def train(
        self, trial: Trial, rungs: Collection[int], on_epoch: OnEpoch, after: Start | None = None
    ) -> TrialRecord:
        """Train to the last epoch, or until the loss is no longer finite. `after` spares the steps before it.

        After each epoch in `rungs`, every validation image is scored and a checkpoint is saved, since
        `on_epoch` may then end the trial.
        """
        checkpoint = trial_file(trial.trial_id, CHECKPOINT)
        trainer = self._resume(trial, checkpoint, after)
        with self._with_other_ranks(trial, trainer, trainer.train.epochs * trainer.steps_per_epoch):
            is_finite = self._run_epochs(trainer, trainer.train.epochs, checkpoint, rungs, on_epoch)
        if not is_finite:
            return self._divergence(trial, trainer)
        return self._completed(trial, trainer)

    def _completed(self, trial: Trial, trainer: Trainer) -> TrialRecord:
        tensors = trainer.model.state_dict()
        backbone = None
        if trial.configuration.adaptation.keeps_backbone:
            head, rest = trainer.task.head_and_backbone(trainer.model, self.data)
            backbone = save_backbone(self.folder, to_bytes(rest))
            tensors = head | {BACKBONE_KEY: as_tensor(backbone.sha256.encode())}
        weights = to_bytes(tensors)
        self.folder.write(trial_file(trial.trial_id, WEIGHTS), weights)
        files = {"weights": checksum(weights), "weights_bytes": len(weights), "backbone": backbone}
        return self._record(trial, trainer, status="completed", **files)

    def train_start(self, start: Start, on_epoch: OnEpoch, after: Start | None = None) -> StartRecord | None:
        """Leave a checkpoint at the start's last step. None if training diverges before it."""
        checkpoint = start_file(start.start_id, CHECKPOINT)
        trainer = self._resume(start.plain, checkpoint, after)
        with self._with_other_ranks(start.plain, trainer, start.step):
            whole_epochs = start.step // trainer.steps_per_epoch
            is_finite = self._run_epochs(trainer, whole_epochs, checkpoint, (), on_epoch)
            if not is_finite:
                return None
            if trainer.steps_done < start.step:
                trainer.run_steps(start.step - trainer.steps_done)
        content = snapshot(trainer)
        self.folder.write(checkpoint, content)
        seconds = sum(epoch.seconds for epoch in trainer.history) + trainer.partial.seconds
        return StartRecord(
            start_id=start.start_id,
            seed=start.plain.seed,
            step=start.step,
            seconds=seconds,
            size=len(content),
        )

    def _with_other_ranks(self, trial: Trial, trainer: Trainer, stop: int) -> AbstractContextManager[None]:
        if trainer.train.devices == 1 or trainer.steps_done >= stop:
            return nullcontext()
        assert self.launcher
        return leading(trainer, trial, stop, self.launcher)

    def _resume(self, trial: Trial, checkpoint: str, after: Start | None) -> Trainer:
        trainer = trainer_for(self.spec, trial, self.data, self.hardware)
        if self._restore(trainer, checkpoint):
            return trainer
        if after and self._restore(trainer, start_file(after.start_id, CHECKPOINT)):
            # Those seconds are in the start's own record.
            trainer.history = [epoch.model_copy(update={"seconds": 0.0}) for epoch in trainer.history]
            trainer.partial.seconds = 0.0
        return trainer

    def _restore(self, trainer: Trainer, checkpoint: str) -> bool:
        saved = self.folder.read(checkpoint)
        if saved is None:
            return False
        is_intact = restore(trainer, saved)
        if not is_intact:
            self.on_damage(checkpoint)
        return is_intact

    def _run_epochs(
        self, trainer: Trainer, last: int, checkpoint: str, rungs: Collection[int], on_epoch: OnEpoch
    ) -> bool:
        """False if training diverges."""
        last_saved = time.monotonic()
        while len(trainer.history) < last:
            epoch = trainer.procedure.run_epoch(trainer)
            if trainer.configuration.adaptation.has_epochs:
                epoch = _with_validation(epoch, trainer, rungs)
            trainer.history.append(epoch)
            if trainer.has_diverged():
                return False
            if epoch.epoch < trainer.train.epochs:
                is_due = time.monotonic() - last_saved >= self.spec.resources.checkpoint_seconds
                if is_due or epoch.epoch in rungs:
                    self.folder.write(checkpoint, snapshot(trainer))
                    last_saved = time.monotonic()
                on_epoch(trainer.history)
        return True

    def _divergence(self, trial: Trial, trainer: Trainer) -> TrialRecord:
        """The last epoch's batches are drawn again, to see whether the fault lay in them."""
        last = trainer.history.pop()
        is_finite = all(
            part.isfinite().all()
            for views, labels in trainer.batches()
            for part in (*views, labels)
            if isinstance(part, Tensor)
        )
        trainer.history.append(last)
        if is_finite:
            cause = trainer.procedure.divergence.format(epoch=last.epoch)
            return self._record(trial, trainer, status="diverged", error=cause)
        cause = f"{trial.configuration.settings['augment']} returned NaN or infinity in epoch {last.epoch}."
        return self._record(trial, trainer, status="failed", error=cause)

    def _record(self, trial: Trial, trainer: Trainer, **outcome: Any) -> TrialRecord:
        place = {"device": self.hardware.name, "threads": self.hardware.threads, "node": platform.node()}
        precision = str(trainer.dtype).removeprefix("torch.")
        return TrialRecord.of(trial, epochs=trainer.history, precision=precision, **place, **outcome)


def watched_images(training_images: int, validation_images: int) -> int:
    """How many are scored after each epoch."""
    return min(max(WATCHED_IMAGES, int(WATCHED_SHARE * training_images)), validation_images)


def _with_validation(epoch: Epoch, trainer: Trainer, rungs: Collection[int]) -> Epoch:
    """The epoch with its accuracy on validation images."""
    watched = watched_images(len(trainer.data.train), len(trainer.data.validation))
    if not watched:
        return epoch
    figures: dict[str, float] = {"validation_images": watched}
    if epoch.epoch in rungs:  # A rung decides something, so it is in float32 like every other score.
        outcome = _outcome(trainer, None, torch.float32)
        figures["accuracy"] = float(outcome.mean())
    else:
        outcome = _outcome(trainer, watched, trainer.dtype)
    figures["validation_accuracy"] = float(outcome[:watched].mean())
    return epoch.model_copy(update=figures)


@torch.no_grad()
def _outcome(trainer: Trainer, stop: int | None, dtype: torch.dtype) -> PerImage:
    model = trainer.model.eval()
    hardware = trainer.hardware
    accumulator = trainer.task.accumulator()
    known_to_fit = max(trainer.batch_size // trainer.train.accumulate, 1)
    size = min(VALIDATION_BATCH, known_to_fit)
    batches = trainer.data.validation.batches(size, hardware.device, stop=stop, workers=hardware.loaders)
    with torch.autocast(hardware.device.type, dtype, enabled=dtype != torch.float32):
        for images, labels in batches:
            accumulator.add(model, to_float(images), labels)
    return accumulator.outcome()
