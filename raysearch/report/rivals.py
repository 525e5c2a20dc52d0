"""A tested model that beats the rule's pick, and the command that would pick it."""

from collections.abc import Iterator
from dataclasses import dataclass

from raysearch.report import wording
from raysearch.report.commands import command, z_up_to
from raysearch.report.document import Item
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.selection.averages import floats
from raysearch.selection.rule import TOLERANCE, select
from raysearch.spec import BASELINE
from raysearch.spec.metrics import METRICS
from raysearch.statistics.estimates import Estimate, estimate_accuracies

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
    compared = [
        estimate_accuracies({"": known[column].outcomes}, models, 0, known[column].classes, run.seeds)[""][1:]
        for column in columns
    ]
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


def rival_item(run: ReportData, rival: Rival) -> Item:
    figures = "; ".join(
        f"{measure.subject} {wording.percent(own.own.value)}{wording.against(own.change, 'the pick')}"
        + measure.aside
        for measure, own in rival.figures
    )
    text = f"On the test set, {wording.name(rival.model)} has {figures}."
    bias = "Choosing a model by its test figures biases them upward."
    if arguments := next(_selecting(run, rival.model), None):
        return Item(f"{text} {bias} This shows the rule picking it:", command(run, "select", *arguments))
    trial_id = min(rival.model.evaluated, key=lambda trial_id: run.seeds.get(trial_id, 0))
    export = command(run, "export", "--trial", trial_id, "--to", trial_id + run.spec.terms.export_ending)
    return Item(f"{text} {bias} No metric and Z make it the overall pick, but this exports it:", export)


def _selecting(run: ReportData, model: ComparedModel) -> Iterator[list[str]]:
    """Arguments of `select` that make this model the overall pick, the smallest change first."""
    trials, settings = run.tables["trials"], run.spec.selection
    own = model.rows(trials)
    if own.empty:
        return
    scored = [name for name, metric in METRICS.items() if (floats(own, metric.column) >= -1).all()]
    accuracy = float(own["clean_accuracy"].mean())
    for z in (None, z_up_to(accuracy), z_up_to(accuracy, 4)):
        for metric in sorted(scored, key=lambda name: name != settings.metric):
            picks = select(trials, z or settings.min_clean_accuracy, metric)
            if own["config_id"].iloc[0] in set(picks.loc[picks["overall"], "config_id"]):
                yield ["--metric", metric, *(["--min-clean-accuracy", z] if z else [])]
