"""The labels and file names of a split, recorded so that a run can be read without its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysearch.evaluation.base import Evaluation, Prices, Result
from raysearch.evaluation.jobs import Subject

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
        return [{"details": {"labels": labels} | ({"paths": paths} if any(paths) else {})}]

    def cost(self, prices: Prices, models: int) -> float:
        return 0.0
