"""AutoAttack (Croce and Hein, 2020) through pyautoattack, after a short PGD that removes the easy images."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import count

import torch.nn.functional as F
from pyautoattack import AutoAttack, checks
from torch import Tensor, nn

from raysearch.attacks.ball import Ball
from raysearch.attacks.gradient import log_odds, run_pgd
from raysearch.attacks.shortcuts import Network, in_faster_layout, without_repeats
from raysearch.attacks.state import AttackResult, AttackState, start_attack
from raysearch.errors import InputError

SCREEN_STEPS = (2, 1, 0.5, *[0.25] * 17)
"""In units of eps. The first reaches the edge of the ball, which is enough for most ordinary models."""

STANDARD = ("apgd-ce", "apgd-t", "fab-t", "square")
FEW_CLASSES = {2: ("apgd-ce", "fab-t", "square"), 3: ("apgd-ce", "apgd-dlr", "fab-t", "square")}
"""The DLR loss reads the third largest logit, and its targeted form the fourth."""


def autoattack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    norm: str = "Linf",
    eps: float = 8 / 255,
    seed: int = 0,
    *,
    screen: bool = True,
    batch_size: int = 250,
) -> AttackResult:
    """Attack with standard AutoAttack: APGD-CE, targeted APGD, targeted FAB and Square.

    Args:
        model: Maps N×C×H×W images in [0, 1] to N×K logits. Its modes and weights are left as they were.
        images: Float N×C×H×W in [0, 1].
        labels: The N true classes, as integers.
        norm: The threat model's norm, `Linf` or `L2`.
        eps: The largest perturbation under that norm, on the [0, 1] scale.
        seed: Seeds the attack's random draws.
        screen: Run a short PGD first, and skip the full attack for the images that it breaks. Without it, the
            result is exactly pyautoattack's for the same `seed` and `batch_size`.
        batch_size: The number of images attacked at a time.

    Returns:
        The adversarial images, and which images stayed correctly classified (`robust`).

    Example:
        >>> import torch
        >>> from raysearch.attacks import autoattack
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10))
        >>> images = torch.rand(4, 3, 8, 8)
        >>> result = autoattack(model, images, model(images).argmax(dim=1), eps=64 / 255)
        >>> result.robust.float().mean().item()  # The robust accuracy.
        0.0
    """
    return autoattack_at(model, images, labels, norm, [eps], seed, screen=screen, batch_size=batch_size)[0]


def autoattack_at(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    norm: str,
    budgets: Sequence[float],
    seed: int = 0,
    *,
    screen: bool = True,
    batch_size: int = 250,
) -> list[AttackResult]:
    """As `autoattack`, with a result for each of several budgets, and sooner than one at a time.

    FAB looks for the smallest change that fools the model, so one run of it serves every budget. An image
    that is broken within one budget is not attacked within the larger ones.

    Example:
        >>> import torch
        >>> from raysearch.attacks import autoattack_at
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10))
        >>> images = torch.rand(4, 3, 8, 8)
        >>> results = autoattack_at(model, images, model(images).argmax(dim=1), "Linf", [0.25, 0.5])
        >>> [result.robust.float().mean().item() for result in results]
        [0.0, 0.0]
    """
    balls = [Ball(norm, eps) for eps in sorted(set(budgets))]
    if not balls:
        raise InputError("budgets should hold at least one eps")
    with start_attack(model, images, labels, balls[0], batch_size) as first:
        # With no attack named the library only inspects the model, which the screen must not skip.
        _run_library(first, seed, [], first.images[:2], first.labels[:2])
        if screen:
            first.network = in_faster_layout(first.model, first.images[:8])
        states = [first, *map(first.within, balls[1:])]
        accuracies = [{"clean": first.accuracy} for _ in states]
        for name in ("screen",) * screen + FEW_CLASSES.get(first.classes, STANDARD):
            for at, state in enumerate(states):
                state.take_over(states[max(at - 1, 0)])
                if name == "screen":
                    run_pgd(state, name, log_odds, [state.ball.eps * step for step in SCREEN_STEPS], seed)
                    continue
                if name != "fab-t" or len(states) == 1:
                    state.run(name, partial(_run_library, state, seed, [name], remembers=screen))
                elif state is first:
                    _run_fab(states, seed)
                accuracies[at][name] = state.accuracy
        for state, accuracy in zip(states, accuracies, strict=True):
            checks.check_square_sr(accuracy, logger=_logger(state.warnings))
            state.warnings += _non_standard_notes(state)
        by_eps = {
            state.ball.eps: state.result(images.device, not _non_standard_notes(first)) for state in states
        }
        return [by_eps[eps] for eps in budgets]


def _run_fab(states: list[AttackState], seed: int) -> None:
    """Targeted FAB for all budgets, the smallest first. It has no random start, so it needs no eps."""
    first = states[0]
    fab = _suite(first, seed, lambda images: first.network(images).float()).fab
    for rank in range(2, fab.n_target_classes + 2):
        fab.target_class = rank
        for rows in first.robust.nonzero().flatten().split(first.batch_size) if first.robust.any() else ():
            candidates = fab.attack_single_run(first.images[rows], first.labels[rows], is_targeted=True)
            for state in states:
                state.offer(["fab-t"] * len(rows), rows, candidates)


def _run_library(
    state: AttackState, seed: int, attacks: list[str], images: Tensor, labels: Tensor, remembers: bool = False
) -> Tensor:
    """Run some of the standard attacks on one batch.

    Each attack seeds itself, so running them one at a time gives the same result as the whole suite.
    """
    (height, width), network = images.shape[2:], state.network
    if attacks == ["square"]:
        rows, columns = _square_padding(state)
        images = F.pad(images, (0, columns, 0, rows), value=0.5)
        network = without_repeats(network) if remembers else network

    suite = _suite(state, seed, lambda padded: network(padded[:, :, :height, :width]).float())
    suite.attacks_to_run = attacks
    # The library never resets this counter: one dynamic defence would taint every later model.
    checks.funcs.update(dict.fromkeys(checks.funcs, 0))
    candidates: Tensor = suite.run_standard_evaluation(images, labels, batch_size=len(images))[0]
    return candidates[:, :, :height, :width]


def _suite(state: AttackState, seed: int, network: Network) -> AutoAttack:
    suite = AutoAttack(
        network, norm=state.ball.norm, eps=state.ball.eps, seed=seed, device=state.images.device
    )
    suite.verbose = False
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = min(9, state.classes - 1)
    suite.logger = suite.apgd.logger = suite.apgd_targeted.logger = _logger(state.warnings)
    return suite


def _square_padding(state: AttackState) -> tuple[int, int]:
    """The rows and columns that the L2 Square attack needs added, where its first tiles would overhang."""
    if state.ball.norm != "L2":
        return 0, 0

    def fits(height: int, side: int) -> bool:
        tile, offset = height // 5, height % 5 // 2
        return tile == 1 or (tile > 1 and side >= tile and side % tile >= offset)

    height, width = state.images.shape[2:]
    rows = next(extra for extra in count() if fits(height + extra, height + extra))
    return rows, next(extra for extra in count() if fits(height + rows, width + extra))


def _non_standard_notes(state: AttackState) -> list[str]:
    notes = []
    if attacks := FEW_CLASSES.get(state.classes):
        notes.append(f"non-standard: {state.classes} classes allow only {', '.join(attacks)}")
    if any(_square_padding(state)):
        notes.append("non-standard: at this image size the L2 Square attack works on a padded image")
    return notes


class _WarningCollector(logging.Handler):
    def __init__(self, warnings: list[str]) -> None:
        super().__init__()
        self.warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        self.warnings.append(record.getMessage())


def _logger(warnings: list[str]) -> logging.Logger:
    """A logger outside the global tree, which keeps the library's warnings and prints nothing."""
    logger = logging.Logger("autoattack", logging.WARNING)
    logger.addHandler(_WarningCollector(warnings))
    return logger
