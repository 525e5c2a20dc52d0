"""What a model sees and how it does on each image: clean, under noise, balanced or corrupted."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from raysearch.augment import balance_uint8
from raysearch.data import Dataset
from raysearch.data.batch_keys import with_derived_key
from raysearch.data.split import Batches, to_float
from raysearch.evaluation.answers import CELL_KEPT, Answers
from raysearch.evaluation.base import Result, result_of
from raysearch.evaluation.outcomes import PerImage
from raysearch.measure.damaged_batches import noise_pattern, noisy
from raysearch.spec import Configuration
from raysearch.spec.recipe import Balance
from raysearch.tasks.pictures import as_png
from raysearch.tasks.runtime import ScoreAccumulator, TaskRuntime, task_runtime
from raysearch.training.trainer import make_augmenter

SAMPLES = 8


@runtime_checkable
class HasConfidence(Protocol):
    """A `ScoreAccumulator` whose model gives each image one class and a probability."""

    def answers(self, kept: int) -> Answers: ...


@torch.no_grad()
def under_noise(
    model: nn.Module,
    batches: Batches,
    sigmas: Sequence[float],
    task: TaskRuntime,
    kept: int = 0,
    clean_batches: Batches | None = None,
) -> Result:
    """Each image has one noise pattern, which is scaled to each σ.

    The answers to the first `kept` clean images are recorded one by one. `clean_batches` stand for the
    clean images, where a model gets those at another size.
    """
    accumulators = {condition: task.accumulator() for condition in ("", *map(str, sigmas))}
    for images, labels in clean_batches or ():
        accumulators[""].add(model, to_float(images), labels)
    for index, (images, labels) in enumerate(batches):
        clean = to_float(images)
        if clean_batches is None:
            accumulators[""].add(model, clean, labels)
        if sigmas:
            pattern = noise_pattern(clean, index)
            for sigma in sigmas:
                accumulators[str(sigma)].add(model, noisy(clean, pattern, index, sigma), labels)
    shares = {condition: accumulator.top_class_share() for condition, accumulator in accumulators.items()}
    answers = packed_answers(accumulators[""], kept)
    return result_of(_outcomes(accumulators), top_class_share=shares, **answers)


def on_shared_images(
    models: Sequence[nn.Module], batches: Batches, balanced: Mapping[str, bool], task: TaskRuntime
) -> list[Result]:
    """Show each batch to every model. `balanced` says, for each condition, whether BaSS is applied first."""
    return [
        result_of(_outcomes(by_condition), **packed_answers(by_condition.get(""), CELL_KEPT))
        for by_condition in accumulated(models, batches, balanced, task)
    ]


def shared_outcomes(
    models: Sequence[nn.Module], batches: Batches, balanced: Mapping[str, bool], task: TaskRuntime
) -> list[dict[str, PerImage]]:
    """For each model, its outcome under each condition of `balanced`."""
    return list(map(_outcomes, accumulated(models, batches, balanced, task)))


def _outcomes(accumulators: Mapping[str, ScoreAccumulator]) -> dict[str, PerImage]:
    return {condition: accumulator.outcome() for condition, accumulator in accumulators.items()}


def packed_answers(accumulator: ScoreAccumulator | None, kept: int) -> dict[str, list[str]]:
    if not isinstance(accumulator, HasConfidence):
        return {}
    return {"answers": accumulator.answers(kept).packed()}


@torch.no_grad()
def accumulated(
    models: Sequence[nn.Module], batches: Batches, balanced: Mapping[str, bool], task: TaskRuntime
) -> list[dict[str, ScoreAccumulator]]:
    accumulators = [{condition: task.accumulator() for condition in balanced} for _ in models]
    for images, labels in batches:
        for condition, balance in balanced.items():
            shown = to_float(_balanced(images) if balance else images)
            for model, by_condition in zip(models, accumulators, strict=True):
                by_condition[condition].add(model, shown, labels)
    return accumulators


def _balanced(images: Tensor) -> Tensor:
    return with_derived_key(balance_uint8(images, Balance().tau), images, "balanced")


def sample_strip(configuration: Configuration, data: Dataset) -> str:
    """A PNG in base64. Flip and crop are left out, so that the strips of different picks line up."""
    augmenter = make_augmenter(configuration.with_train(flip=False, crop=False), data)
    augmenter.reseed(0)
    images, labels = next(data.train.batches(SAMPLES, "cpu", stop=min(SAMPLES, len(data.train))))
    views, _ = augmenter.labelled(images, labels, torch.Generator().manual_seed(0))
    shown = views[-1].mul(255).round().byte()
    return as_png(torch.cat(list(task_runtime(data.task).with_labels_drawn(shown, labels)), dim=2))
