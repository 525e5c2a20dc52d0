"""One trial from its checkpoint, if it has one, to its record."""

import time
from collections.abc import Callable, Collection
from typing import Any

import torch

from raysearch.data import Dataset
from raysearch.spec import Spec
from raysearch.spec.trial import Trial
from raysearch.store.records import CHECKPOINT, WEIGHTS, Epoch, Records, TrialRecord, checksum, trial_file
from raysearch.training.checkpoint import restore, snapshot, to_bytes
from raysearch.training.hardware import Hardware
from raysearch.training.trainer import Trainer

VALIDATION_BATCH = 250


def train_trial(
    trial: Trial,
    spec: Spec,
    data: Dataset,
    records: Records,
    hardware: Hardware,
    *,
    rungs: Collection[int] = (),
    on_epoch: Callable[[list[Epoch]], None] = lambda history: None,
) -> TrialRecord:
    """Train to the last epoch, or until the loss is no longer finite.

    After each epoch in `rungs`, validation accuracy is measured and a checkpoint is saved, since `on_epoch`
    may then end the trial. A damaged checkpoint is named in `records.damaged`, and training starts over.
    """
    folder, checkpoint = records.folder, trial_file(trial.trial_id, CHECKPOINT)
    trainer = Trainer(spec.model, trial.configuration, trial.seed, data, hardware)
    if (saved := folder.read(checkpoint)) is not None and not restore(trainer, saved):
        records.damaged.append(checkpoint)
    del saved
    if spec.resources.compile:
        # Only the network is compiled, so W, σ, τ and γ never cause a new graph or a miss in the disk cache.
        trainer.model.body.compile()
    last_saved, diverged = time.monotonic(), False
    while len(trainer.history) < trainer.train.epochs and not diverged:
        epoch = trainer.run_epoch()
        if epoch.epoch in rungs:
            epoch = epoch.model_copy(update={"accuracy": _validation_accuracy(trainer)})
        trainer.history.append(epoch)
        diverged = trainer.has_diverged()
        if epoch.epoch < trainer.train.epochs and not diverged:
            if epoch.epoch in rungs or time.monotonic() - last_saved >= spec.resources.checkpoint_seconds:
                folder.write(checkpoint, snapshot(trainer))
                last_saved = time.monotonic()
            on_epoch(trainer.history)

    outcome: dict[str, Any]
    if diverged:
        cause = (
            f"The loss or the weights stopped being finite in epoch {len(trainer.history)}; lower `train.lr`."
        )
        outcome = {"status": "diverged", "error": cause}
    else:
        weights = to_bytes(trainer.model.state_dict())
        folder.write(trial_file(trial.trial_id, WEIGHTS), weights)
        outcome = {"status": "completed", "weights": checksum(weights), "weights_bytes": len(weights)}
    outcome |= {"device": hardware.name, "threads": hardware.threads}
    record = TrialRecord.of(
        trial, epochs=trainer.history, precision=str(trainer.dtype).removeprefix("torch."), **outcome
    )
    records.save_trial(record)
    folder.delete(checkpoint)
    return record


@torch.no_grad()
def _validation_accuracy(trainer: Trainer) -> float:
    model, split, hardware = trainer.model.eval(), trainer.data.validation, trainer.hardware
    batches = split.batches(VALIDATION_BATCH, hardware.device, workers=hardware.loaders)
    return float(sum((model(images / 255).argmax(1) == labels).sum() for images, labels in batches)) / len(
        split
    )
