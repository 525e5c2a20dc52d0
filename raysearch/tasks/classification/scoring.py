"""A classifier's answers: which are right, which are the worst mistakes, and what `predict` prints."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raysearch.data.reader import Pixels
from raysearch.data.split import Batches, to_float
from raysearch.evaluation.answers import Answers
from raysearch.evaluation.outcomes import PerImage
from raysearch.tasks.pictures import Damaged, as_png, side_by_side

THUMBNAIL_SIDE = 128
FLIPS_SHOWN = 8


def predict(model: nn.Module, images: Tensor) -> Tensor:
    return answer(model, images)[0]


def answer(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The class of each image and its probability: −1 and 0 where the logits are not finite."""
    logits = model(images).detach()
    is_finite = logits.isfinite().all(1)
    probability = logits.float().softmax(1).amax(1)
    return torch.where(is_finite, logits.argmax(1), -1), torch.where(is_finite, probability, 0)


class AnswerAccumulator:
    """A classifier's `ScoreAccumulator`. The answers stay on the device until all are in."""

    def __init__(self) -> None:
        self._given: list[Tensor] = []
        self._confidence: list[Tensor] = []
        self._expected: list[Tensor] = []

    def add(self, model: nn.Module, images: Tensor, labels: Tensor) -> None:
        given, confidence = answer(model, images)
        self._given.append(given)
        self._confidence.append(confidence)
        self._expected.append(labels)

    def answers(self, kept: int) -> Answers:
        labels, given, confidence = (
            torch.cat(parts).cpu().numpy() for parts in (self._expected, self._given, self._confidence)
        )
        return Answers.of(labels, given, confidence, kept)

    def outcome(self) -> PerImage:
        return (torch.cat(self._given) == torch.cat(self._expected)).cpu().numpy()

    def top_class_share(self) -> float:
        given = torch.cat(self._given).cpu()
        return int(given.unique(return_counts=True)[1].max()) / len(given)


@torch.no_grad()
def worst_images(model: nn.Module, batches: Batches, count: int) -> list[dict[str, Any]]:
    """The misclassified images of the highest cross-entropy, the worst first."""
    worst: list[dict[str, Any]] = []
    seen = 0
    for images, labels in batches:
        logits = model(to_float(images)).float()
        losses = functional.cross_entropy(logits, labels, reduction="none")
        probabilities, answers = logits.softmax(1).max(1)
        for at in ((answers != labels) & losses.isfinite()).nonzero().flatten().tolist():
            found = {"image": seen + at, "label": int(labels[at]), "predicted": int(answers[at])}
            figures = {"probability": float(probabilities[at]), "loss": float(losses[at])}
            worst.append(found | figures | {"png": images[at].clone()})
        worst = sorted(worst, key=lambda found: -found["loss"])[:count]
        seen += len(labels)
    for mistake in worst:
        mistake["png"] = as_png(mistake["png"], THUMBNAIL_SIDE)
    return worst


@torch.no_grad()
def flipped_images(model: nn.Module, shown: Damaged) -> list[dict[str, Any]]:
    """Images that are right when clean and wrong when corrupted.

    The corruptions that turn the most come first. Each shows its surest mistake on an image not yet shown.
    """
    labels = shown.labels.tolist()
    flips = {}
    clean = predict(model, to_float(shown.clean)).tolist()
    for name, images in shown.corrupted.items():
        given, confidence = (part.tolist() for part in answer(model, to_float(images)))
        turned = (
            at for at, label in enumerate(labels) if clean[at] == label and given[at] not in (label, -1)
        )
        flips[name] = sorted(((confidence[at], at, given[at]) for at in turned), reverse=True)
    found: dict[int, dict[str, Any]] = {}
    for name in sorted(flips, key=lambda name: -len(flips[name]))[:FLIPS_SHOWN]:
        for probability, at, wrong in [flip for flip in flips[name] if flip[1] not in found][:1]:
            found[at] = {
                "corruption": name,
                "image": at,
                "class_name": shown.classes[labels[at]],
                "predicted": shown.classes[wrong],
                "probability": probability,
                "png": as_png(side_by_side([shown.clean[at], shown.corrupted[name][at]]), 2 * THUMBNAIL_SIDE),
            }
    return list(found.values())


@torch.no_grad()
def write_labels(
    model: nn.Module, classes: Sequence[str], batches: Iterable[list[tuple[Path, Pixels]]], out: TextIO
) -> None:
    """Write each file's path, label and probability as CSV."""
    device = next(model.buffers()).device
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["path", "label", "probability"])
    for batch in batches:
        files, images = zip(*batch, strict=True)
        logits = model(to_float(torch.from_numpy(np.stack(images)).to(device)))
        answers = zip(files, logits.argmax(1).tolist(), logits.softmax(1).amax(1).tolist(), strict=True)
        for file, given, probability in answers:
            writer.writerow([_as_text(str(file), "./"), _as_text(classes[given], "'"), f"{probability:.6f}"])


def _as_text(cell: str, prefix: str) -> str:
    """With the prefix if a spreadsheet would take the cell for a formula."""
    return prefix + cell if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1].isspace() else cell
