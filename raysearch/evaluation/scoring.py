"""Which images a model gets right: clean, under noise, balanced or corrupted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from raysearch.augment import balance_uint8
from raysearch.corruptions import corrupt
from raysearch.errors import InputError
from raysearch.evaluation.base import Result
from raysearch.spec.code import resolve
from raysearch.spec.data import is_large
from raysearch.spec.identity import stream_seed
from raysearch.spec.recipe import Balance
from raysearch.store.records import pack

Batches = Iterable[tuple[Tensor, Tensor]]
"""uint8 images N×C×H×W and their labels, on the models' device."""


def chunk_size(shape: tuple[int, int, int]) -> int:
    """Noise and corruptions are drawn per chunk, so this depends on the image size alone."""
    return 50 if is_large(*shape[1:]) else 250


def pixels(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last) / 255


def predict(model: nn.Module, images: Tensor) -> Tensor:
    """The class of each image, or −1 where the logits are not finite."""
    logits = model(images)
    return torch.where(logits.isfinite().all(1), logits.argmax(1), -1)


@torch.no_grad()
def under_noise(model: nn.Module, batches: Batches, sigmas: Sequence[float]) -> Result:
    """Each image has one noise pattern, scaled to each σ. It is drawn on the CPU, so every device sees it."""
    answers: dict[str, list[Tensor]] = {condition: [] for condition in ("", *map(str, sigmas))}
    truth = []
    for index, (images, labels) in enumerate(batches):
        generator = torch.Generator().manual_seed(stream_seed("noise", index))
        clean = pixels(images)
        noise = torch.empty_like(clean).copy_(torch.randn(images.shape, generator=generator))
        answers[""].append(predict(model, clean))
        for sigma in sigmas:
            answers[str(sigma)].append(predict(model, clean.add(noise, alpha=sigma).clamp_(0, 1)))
        truth.append(labels)
    expected = torch.cat(truth).cpu()
    given = {condition: torch.cat(parts).cpu() for condition, parts in answers.items()}
    top_share = {
        key: int(classes.unique(return_counts=True)[1].max()) / len(expected)
        for key, classes in given.items()
    }
    bits = {condition: pack(classes == expected) for condition, classes in given.items()}
    return {"total": len(expected), "bits": bits, "details": {"top_class_share": top_share}}


@torch.no_grad()
def on_shared_images(
    models: Sequence[nn.Module], batches: Batches, balanced: Mapping[str, bool]
) -> list[Result]:
    """Show each batch to every model. `balanced` says, for each condition, whether BaSS is applied first."""
    correct: list[dict[str, list[Tensor]]] = [{condition: [] for condition in balanced} for _ in models]
    total = 0
    for images, labels in batches:
        total += len(labels)
        for condition, balance in balanced.items():
            shown = pixels(balance_uint8(images, Balance().tau) if balance else images)
            for model, marks in zip(models, correct, strict=True):
                marks[condition].append(predict(model, shown) == labels)
    return [
        {
            "total": total,
            "bits": {condition: pack(torch.cat(parts).cpu()) for condition, parts in marks.items()},
        }
        for marks in correct
    ]


def corrupted(batches: Batches, name: str, severity: int) -> Iterator[tuple[Tensor, Tensor]]:
    for index, (images, labels) in enumerate(batches):
        generator = torch.Generator().manual_seed(stream_seed("corruption", name, severity, index))
        function = _own_corruption if ":" in name else corrupt
        yield function(images / 255, name, severity, generator).mul(255).round_().byte(), labels


def _own_corruption(images: Tensor, name: str, severity: int, generator: torch.Generator) -> Tensor:
    """The user's `module:function`. It works on the CPU, so that every device sees the same."""
    result = resolve(name)(images.cpu(), severity=severity, generator=generator)
    if not isinstance(result, Tensor) or result.shape != images.shape or not result.is_floating_point():
        raise InputError(f"`{name}` should return a float tensor of the shape that it is given")
    if not result.isfinite().all():
        raise InputError(f"`{name}` returned NaN or infinity at severity {severity}")
    return result.clamp(0, 1).to(images.device)
