"""The labels, file names and groups of a split, recorded so that a run can be read without its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from raysearch.evaluation.base import Evaluation, Prices, Result
from raysearch.evaluation.jobs import Subject
from raysearch.store.description import pack_identities

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator


@dataclass(frozen=True, kw_only=True)
class LabelsEvaluation(Evaluation):
    """The driver records these itself before any other work, so they are not among the `KINDS`."""

    kind = "labels"
    split: str
    ranges: tuple[tuple[str, int, int], ...] | None = None
    """For a split made of parts of others: the name, start and stop of each."""

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        data, ranges = evaluator.context.data, self.ranges or [(self.split, 0, None)]
        labels = [
            label for name, start, stop in ranges for label in data.split(name).labels[start:stop].tolist()
        ]
        paths = [path for name, start, stop in ranges for path in data.paths[name][start:stop]]
        details: dict[str, Any] = {"labels": labels, "paths": paths} if any(paths) else {"labels": labels}
        keys = [key for name, start, stop in ranges for key in data.subjects[name][start:stop].tolist()]
        # Numbered as they come, since a key is the digest of a patient's name. 0 is an image on its own.
        numbers: dict[int, int] = {}
        groups = [numbers.setdefault(key or -image - 1, len(numbers)) for image, key in enumerate(keys)]
        return [{"details": details | {"groups": groups} if len(numbers) < len(keys) else details}]

    def cost(self, prices: Prices, models: int) -> float:
        return 0.0


@dataclass(frozen=True, kw_only=True)
class TrainingImagesEvaluation(Evaluation):
    """Which images the run's models have learnt from, for their exports. The driver records this too."""

    kind = "training_images"

    original: str | None
    """The digest of the original's file, whose training images count as well."""

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        return [{"details": {"identities": pack_identities(evaluator.context.data.trained_on)}}]

    def cost(self, prices: Prices, models: int) -> float:
        return 0.0
