"""Track which images are still robust during an attack, and verify every image that an attack returns."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from raysearch.attacks.ball import Ball
from raysearch.attacks.modes import attack_mode
from raysearch.errors import InputError
from raysearch.probabilities import are_probabilities, as_logits

BatchAttack = Callable[[Tensor, Tensor], Tensor]
"""From a batch of correctly classified images and their labels to one candidate for each."""


@dataclass(frozen=True)
class AttackResult:
    """The outcome of an attack on N images. The mean of `robust` is the robust accuracy."""

    adversarial: Tensor
    """N×C×H×W, float32: a misclassified image within the budget where one was found, else the original."""
    robust: Tensor
    """A bool per image: classified correctly, and no attack changed that."""
    broken_by: list[str | None]
    """Per image, the attack that succeeded: `clean` if none was needed, None if all failed."""
    warnings: list[str]
    standard: bool
    """False where AutoAttack had to be adapted to the classes or the image size. `warnings` says how."""


class _LogProbabilities(nn.Module):
    """Turns a softmax output back into logits, since the attacks' gradients would otherwise be tiny."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, False

    def forward(self, images: Tensor) -> Tensor:
        return as_logits(self.model(images))


class AttackState:
    """The images under attack, the adversarial examples found so far, and which images are still robust."""

    def __init__(self, model: nn.Module, images: Tensor, labels: Tensor, ball: Ball, batch_size: int) -> None:
        self.model, self.images, self.labels = model, images, labels
        self.ball, self.batch_size = ball, batch_size
        logits = torch.cat([model(batch) for batch in images.split(batch_size)])
        _check_logits(logits, labels)
        if are_probabilities(logits):
            self.model = _LogProbabilities(model)
        self.network: Callable[[Tensor], Tensor] = self.model
        """What the attacks query. `model` has the last word on each image that they return."""
        self.classes = logits.shape[1]
        self.adversarial = images.clone()
        self.robust = logits.argmax(dim=1) == labels
        self.broken_by: list[str | None] = [None if right else "clean" for right in self.robust.tolist()]
        self.warnings: list[str] = []

    @property
    def accuracy(self) -> float:
        return int(self.robust.sum()) / len(self.robust)

    def run(self, name: str, attack: BatchAttack) -> None:
        """Attack the images that are still robust, in order and in full batches, as pyautoattack does."""
        if not self.robust.any():
            return
        for rows in self.robust.nonzero().flatten().split(self.batch_size):
            candidates = attack(self.images[rows], self.labels[rows])
            if not self.ball.contains(self.images[rows], candidates).all():
                self.warnings.append(f"{name} returned images outside the budget; they were not counted")
            self.offer([name] * len(rows), rows, candidates)

    def offer(self, names: Sequence[str | None], rows: Tensor, candidates: Tensor) -> None:
        """Count those candidates that are within the budget and fool the model. `names` are their attacks."""
        allowed = self.robust[rows] & self.ball.contains(self.images[rows], candidates)
        broken = allowed & (self.model(candidates).argmax(dim=1) != self.labels[rows])
        self.adversarial[rows[broken]] = candidates[broken]
        self.robust[rows[broken]] = False
        for at in broken.nonzero().flatten().tolist():
            self.broken_by[int(rows[at])] = names[at]

    def take_over(self, smaller: "AttackState") -> None:
        """An image that is broken within a smaller budget is broken within this one."""
        if (gained := self.robust & ~smaller.robust).any():
            for rows in gained.nonzero().flatten().split(self.batch_size):
                self.offer([smaller.broken_by[row] for row in rows.tolist()], rows, smaller.adversarial[rows])

    def within(self, ball: Ball) -> "AttackState":
        """A copy for another budget."""
        other = copy.copy(self)
        other.ball, other.adversarial, other.robust = ball, self.adversarial.clone(), self.robust.clone()
        other.broken_by, other.warnings = list(self.broken_by), list(self.warnings)
        return other

    def result(self, device: torch.device, standard: bool = True) -> AttackResult:
        adversarial, robust = self.adversarial.to(device), self.robust.to(device)
        return AttackResult(adversarial, robust, self.broken_by, list(dict.fromkeys(self.warnings)), standard)


@contextmanager
def start_attack(
    model: nn.Module, images: Tensor, labels: Tensor, ball: Ball, batch_size: int
) -> Iterator[AttackState]:
    """Check the input, set the model up for it and score the clean images."""
    _check_input(images, labels, batch_size)
    with attack_mode(model, images.device) as device:
        # Plain copies: pyautoattack fails on channels-last or inference tensors, and on narrow labels.
        images = images.to(device, torch.float32).clone(memory_format=torch.contiguous_format)
        yield AttackState(model, images, labels.to(device, torch.int64, copy=True), ball, batch_size)


def _check_input(images: Tensor, labels: Tensor, batch_size: int) -> None:
    if images.ndim != 4 or not images.is_floating_point() or not images.numel():
        raise InputError(
            f"images should be a non-empty float N×C×H×W tensor, not {images.dtype} {tuple(images.shape)}"
        )
    low, high = (float(value) for value in images.detach().aminmax())
    if not 0 <= low <= high <= 1:
        raise InputError(
            f"images should lie in [0, 1], but range from {low:g} to {high:g}; normalise inside the model"
        )
    if labels.shape != images.shape[:1] or labels.is_floating_point():
        raise InputError(
            f"labels should be {len(images)} integers, one per image, "
            f"not {labels.dtype} {tuple(labels.shape)}"
        )
    if batch_size < 1:
        raise InputError(f"batch_size should be at least 1, not {batch_size}")


def _check_logits(logits: Tensor, labels: Tensor) -> None:
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise InputError(f"the model should return N×K logits with K ≥ 2, not shape {tuple(logits.shape)}")
    if logits.isnan().any():
        raise InputError("the model returns NaN on the clean images, so it cannot be attacked")
    low, high = (int(value) for value in labels.aminmax())
    if low < 0 or high >= logits.shape[1]:
        raise InputError(f"labels range from {low} to {high}, but the model has {logits.shape[1]} classes")
