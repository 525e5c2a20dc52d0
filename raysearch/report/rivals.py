"""A tested model that beats the rule's pick."""

from dataclasses import dataclass

from raysearch.report import wording
from raysearch.report.document import Item
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE
from raysearch.statistics.estimates import Estimate

CORRUPTED = ("corruption_accuracy", "shifted_accuracy", "test_gaussian_accuracy")
"""The first of these that the pick has is what a rival must beat it in."""


@dataclass(frozen=True)
class Rival:
    model: ComparedModel
    figures: list[tuple[Measure, Estimate]]
    """Clean accuracy, then corrupted accuracy. Each `change` is from the rule's pick."""
    wins_on_target: bool
    """False if the pick was chosen for attacks, or for shifted sets on which it still leads."""

    @property
    def is_surely_more_robust(self) -> bool:
        return self.figures[1][1].change.low > 0


def find_rival(run: ReportData, measures: Measures, winner: ComparedModel) -> Rival | None:
    """The most robust model that is at least as accurate as the pick, and better on corrupted images.

    Against the baseline, a model that is surely more robust and not surely less accurate counts too.
    """
    position, metric = run.models.index(winner), run.spec.selection.metric
    known = {column: found for column, found in measures.accuracy.items() if found.known(position)}
    others = [model for model in run.tested if not set(model.evaluated) & set(winner.evaluated)]
    corrupted = next((column for column in CORRUPTED if column in known), None)
    if "test_accuracy" not in known or not corrupted or not others:
        return None
    columns = ["test_accuracy", corrupted]
    if metric == "shifted" and "shifted_accuracy" in known.keys() - {corrupted}:
        columns.append("shifted_accuracy")
    models = [model.evaluated for model in (winner, *others)]
    compared = [known[column].compared(models, run.seeds)[1:] for column in columns]
    ahead, level = [], []
    for model, estimates in zip(others, zip(*compared, strict=True), strict=True):
        clean, robust, target = (estimates[index].change for index in (0, 1, -1))
        figures = [(known[column], estimate) for column, estimate in zip(columns, estimates, strict=True)]
        rival = Rival(model, figures, metric != "pgd" and target.value > TOLERANCE)
        if clean.value > -TOLERANCE and robust.value > TOLERANCE:
            ahead.append(rival)
        elif winner.family == BASELINE and clean.high >= 0 and robust.low > 0:
            level.append(rival)
    return max(ahead or level, key=lambda rival: rival.figures[-1][1].own.value, default=None)


def rival_item(rival: Rival) -> Item:
    figures = "; ".join(
        f"{measure.subject} {wording.percent(own.own.value)}{wording.against(own.change, 'the pick')}"
        + measure.aside
        for measure, own in rival.figures
    )
    text = f"On the test set, {wording.name(rival.model)} has {figures}."
    return Item(f"{text} The pick stands: choosing a model by its test figures biases them upward.")
