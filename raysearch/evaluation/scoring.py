"""How a model does on each image: clean, under noise, balanced or corrupted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from raysearch.augment import balance_uint8
from raysearch.corruptions import corrupt
from raysearch.data.split import Labels
from raysearch.errors import InputError
from raysearch.evaluation.base import Result
from raysearch.spec.code import resolve
from raysearch.spec.identity import stream_seed
from raysearch.spec.recipe import Balance
from raysearch.statistics.per_image import PerImage, score_fields
from raysearch.training.classification import CLASSIFICATION
from raysearch.training.classification import chunk_size as chunk_size
from raysearch.training.classification import predict as predict
from raysearch.training.task import VisionTask

Batches = Iterable[tuple[Tensor, Labels]]
"""uint8 images N×C×H×W and their labels, on the models' device."""


def pixels(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last) / 255


def result_of(outcomes: Mapping[str, PerImage], **details: Any) -> Result:
    """From an outcome for each condition."""
    return cast(Result, score_fields(outcomes) | ({"details": details} if details else {}))


@torch.no_grad()
def under_noise(
    model: nn.Module, batches: Batches, sigmas: Sequence[float], task: VisionTask = CLASSIFICATION
) -> Result:
    """Each image has one noise pattern, scaled to each σ. It is drawn on the CPU, so every device sees it."""
    tallies = {condition: task.tally() for condition in ("", *map(str, sigmas))}
    for index, (images, labels) in enumerate(batches):
        generator = torch.Generator().manual_seed(stream_seed("noise", index))
        clean = pixels(images)
        noise = torch.empty_like(clean).copy_(torch.randn(images.shape, generator=generator))
        tallies[""].add(model, clean, labels)
        for sigma in sigmas:
            tallies[str(sigma)].add(model, clean.add(noise, alpha=sigma).clamp_(0, 1), labels)
    return result_of(
        {condition: tally.outcome() for condition, tally in tallies.items()},
        top_class_share={condition: tally.top_class_share() for condition, tally in tallies.items()},
    )


def on_shared_images(
    models: Sequence[nn.Module],
    batches: Batches,
    balanced: Mapping[str, bool],
    task: VisionTask = CLASSIFICATION,
) -> list[Result]:
    """Show each batch to every model. `balanced` says, for each condition, whether BaSS is applied first."""
    return list(map(result_of, shared_outcomes(models, batches, balanced, task)))


@torch.no_grad()
def shared_outcomes(
    models: Sequence[nn.Module], batches: Batches, balanced: Mapping[str, bool], task: VisionTask
) -> list[dict[str, PerImage]]:
    tallies = [{condition: task.tally() for condition in balanced} for _ in models]
    for images, labels in batches:
        for condition, balance in balanced.items():
            shown = pixels(balance_uint8(images, Balance().tau) if balance else images)
            for model, own in zip(models, tallies, strict=True):
                own[condition].add(model, shown, labels)
    return [{condition: tally.outcome() for condition, tally in own.items()} for own in tallies]


def corrupted(
    batches: Batches, name: str, severity: int, task: VisionTask = CLASSIFICATION
) -> Iterator[tuple[Tensor, Labels]]:
    function = _own_corruption if ":" in name else corrupt
    for index, (images, labels) in enumerate(batches):
        generator = torch.Generator().manual_seed(stream_seed("corruption", name, severity, index))
        bound = partial(function, name=name, severity=severity, generator=generator)
        yield task.on_each_image(bound, images / 255, labels).mul(255).round_().byte(), labels


def _own_corruption(images: Tensor, name: str, severity: int, generator: torch.Generator) -> Tensor:
    """The user's `module:function`. It works on the CPU, so that every device sees the same."""
    result = resolve(name)(images.cpu(), severity=severity, generator=generator)
    if not isinstance(result, Tensor) or result.shape != images.shape or not result.is_floating_point():
        raise InputError(f"`{name}` should return a float tensor of the shape that it is given")
    if not result.isfinite().all():
        raise InputError(f"`{name}` returned NaN or infinity at severity {severity}")
    return result.clamp(0, 1).to(images.device)
