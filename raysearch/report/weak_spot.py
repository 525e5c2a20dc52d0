"""The class that loses most to one corruption, if enough images show that."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.report import wording
from raysearch.report.inputs import ReportData
from raysearch.selection.outcomes import Hits, read_classes, read_groups, read_hits
from raysearch.units import percent

FALSE_ALARMS = 0.05
"""The most that a model which no corruption harms is given a weak spot, over all cells together."""
STAKES = np.array([0.25, 0.5, 1.0])


@dataclass(frozen=True)
class ClassUnderCorruption:
    """One class under one corruption, over its severities. Both accuracies are on the same images."""

    corruption: str
    class_name: str
    clean: float
    corrupted: float
    images: int
    log_evidence: float
    """That the corruption does harm. See `log_evidence`."""

    @property
    def sentence(self) -> str:
        return (
            f"Weak spot: under {self.corruption}, class {self.class_name} falls from "
            f"{percent(self.clean, 0)} to {percent(self.corrupted, 0)} "
            f"on {wording.count(self.images, 'image')}."
        )


def weak_spot(run: ReportData, trial_id: str) -> ClassUnderCorruption | None:
    """The largest loss among those that are beyond chance, allowing for how many were looked at."""
    cells = classes_under_corruptions(run, trial_id)
    sure = [cell for cell in cells if cell.log_evidence >= np.log(len(cells) / FALSE_ALARMS)]
    sure = [cell for cell in sure if cell.clean > cell.corrupted]
    return max(sure, key=lambda cell: cell.clean - cell.corrupted, default=None)


def log_evidence(losses: NDArray[np.float64]) -> float:
    """The logarithm of an e-value against a mean loss of 0 or less, for independent losses in [−1, 1].

    Without harm, the product of 1 + stake × loss has a mean of at most 1, and so exceeds 1/α with a
    probability of at most α, however few the losses are (Waudby-Smith and Ramdas, 2024).
    """
    with np.errstate(divide="ignore"):
        log_products = np.log1p(STAKES[:, None] * losses).sum(axis=1)
    return float(np.logaddexp.reduce(log_products) - np.log(len(STAKES)))


def classes_under_corruptions(run: ReportData, trial_id: str) -> list[ClassUnderCorruption]:
    """Empty for a detector, whose images are not right or wrong."""
    if not run.spec.task_spec.counts_errors:
        return []
    outcomes = run.tables["outcomes"]
    outcomes = outcomes[(outcomes["trial_id"] == trial_id) & (outcomes["split"] == "test")]
    clean = read_hits(outcomes[outcomes["measure"] == "clean"], [[trial_id]]).get(0)
    labels = read_classes(run.tables["labels"], "test")
    if clean is None or not len(labels):
        return []
    subjects = read_groups(run.tables["labels"], "test")
    if subjects is None:
        subjects = np.arange(len(labels))
    outcomes = outcomes[outcomes["measure"] == "corruption"]
    names = outcomes["cell"].map(lambda cell: cell.rpartition("/")[0])
    cells = []
    for corruption in _of_the_test_images(run, trial_id):
        if corrupted := read_hits(outcomes[names == corruption], [[trial_id]]).get(0):
            cells += _by_class(run, corruption, clean, corrupted, labels, subjects)
    return cells


def _of_the_test_images(run: ReportData, trial_id: str) -> list[str]:
    """The corruptions whose images line up with the clean ones, as official files may not."""
    rows = run.tables["corruptions"]
    rows = rows[rows["trial_id"] == trial_id]
    if run.manifest.corruptions and not run.manifest.corruptions.is_paired:
        rows = rows[rows["source"] == "generated"]
    return list(rows["corruption"].unique())


def _by_class(
    run: ReportData,
    corruption: str,
    clean: Hits,
    corrupted: Hits,
    labels: NDArray[np.int64],
    subjects: NDArray[np.int64],
) -> list[ClassUnderCorruption]:
    shown = np.flatnonzero(corrupted.chances[: len(labels)])
    cells = []
    for label in np.unique(labels[shown]):
        images = shown[labels[shown] == label]
        chances = corrupted.chances[images]
        before = clean.counts[0, images]
        after = corrupted.counts[0, images] / chances
        subject = np.unique(subjects[images], return_inverse=True)[1]
        losses = np.bincount(subject, before - after) / np.bincount(subject)
        cell = ClassUnderCorruption(
            corruption,
            run.manifest.data.classes[label],
            clean=float(np.average(before, weights=chances)),
            corrupted=float(np.average(after, weights=chances)),
            images=len(images),
            log_evidence=log_evidence(losses),
        )
        cells.append(cell)
    return cells
