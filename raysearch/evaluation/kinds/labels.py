"""The labels, file names and groups of a split, recorded so that a run can be read without its data."""

from dataclasses import dataclass

from raysearch.evaluation.base import Evaluation, TimeEstimates


@dataclass(frozen=True, kw_only=True)
class LabelsEvaluation(Evaluation):
    """The driver records these itself before any other work, so they are not among the `KINDS`."""

    kind = "labels"
    split: str
    ranges: tuple[tuple[str, int, int], ...] | None = None
    """For a split made of parts of others: the name, start and stop of each."""

    def cost(self, times: TimeEstimates, models: int) -> float:
        return 0.0


@dataclass(frozen=True, kw_only=True)
class TrainingImagesEvaluation(Evaluation):
    """Which images the run's models have learnt from, for their exports. The driver records this too."""

    kind = "training_images"

    original: str | None
    """The digest of the original's file, whose training images count as well."""
    selects_on_test: bool | None = None
    """True if the test images chose the models too. Formats 1 to 3 do not record which images chose."""

    def cost(self, times: TimeEstimates, models: int) -> float:
        return 0.0
