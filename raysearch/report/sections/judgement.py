"""The headline: whether the test set bears the rule's pick out, and whether another model beats it."""

import math
from dataclasses import dataclass

from raysearch.report import wording
from raysearch.report.document import Item
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.selection.estimates import Estimate, Interval
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE
from raysearch.units import percent

CORRUPTED = ("corruption_accuracy", "shifted_accuracy", "test_gaussian_accuracy")
"""The first of these that the pick has is what a runner-up must beat it in."""


@dataclass(frozen=True)
class Gain:
    """What a model gains on the baseline, or the original, in one measure. Above 0 is better."""

    subject: str
    size: Interval


@dataclass(frozen=True)
class RunnerUp:
    """A model that the rule passed over, and that tested better than its pick."""

    model: ComparedModel
    figures: list[tuple[Measure, Estimate]]
    """Clean accuracy, then corrupted accuracy. Each `change` is from the rule's pick."""
    wins_on_target: bool
    """False if the pick was chosen for attacks, or for shifted sets on which it still leads."""

    @property
    def is_surely_more_robust(self) -> bool:
        return self.figures[1][1].change.low > 0


def headline(run: ReportData, measures: Measures, winner: ComparedModel, runner_up: RunnerUp | None) -> str:
    if not winner.pick.meets_minimum:
        return "No configuration reached Z"
    name = wording.name(winner)
    if winner.family == run.anchor:
        if runner_up and _surely_wins(run, runner_up):
            return f"The rule keeps the baseline, but {wording.name(runner_up.model)} tested more robust"
        return "Keep the baseline"
    position = run.models.index(winner)
    if objection := _objection(run, measures, position):
        return f"The rule's pick, {name}, {objection}"
    if _cost_too_much(run, measures, position):
        return f"The rule's pick, {name}, tested more robust, but less accurate than Z allows"
    if not run.counts_training_noise(winner):
        return f"The rule's pick, {name}, looks promising, but needs more seeds to tell a gain from luck"
    if runner_up and _surely_wins(run, runner_up):
        return f"The rule picks {name}, but {wording.name(runner_up.model)} tested better"
    if run.spec.has_original and winner.family != BASELINE and not _beats_baseline(run, measures, winner):
        return f"The rule's pick, {name}, beat the original, but is not shown to beat training on without it"
    return f"Use {name}"


def _surely_wins(run: ReportData, runner_up: RunnerUp) -> bool:
    return (
        runner_up.wins_on_target
        and runner_up.is_surely_more_robust
        and run.counts_training_noise(runner_up.model)
    )


def _beats_baseline(run: ReportData, measures: Measures, winner: ComparedModel) -> bool:
    """A gain on the original may come from more training alone, which the baseline has had too."""
    if (baseline := run.position(BASELINE)) is None:
        return True
    models = [run.models[baseline].evaluated, winner.evaluated]
    deciding = [found for found in _deciding(run, measures) if found.outcomes is not None]
    return any(found.compared(models, run.seeds)[1].change.low > 0 for found in deciding)


def _deciding(run: ReportData, measures: Measures) -> list[Measure]:
    """Corruptions overrule Gaussian noise, which is only a stand-in for them."""

    def known(*columns: str) -> list[Measure]:
        found = (measures.accuracy[name] for name in columns if name in measures.accuracy)
        return [each for each in found if any(not math.isnan(own.change.value) for own in each.estimates)]

    if run.spec.selection.metric == "pgd":
        return measures.attacks
    if run.spec.selection.metric == "shifted":
        return known("shifted_accuracy")
    return known("corruption_accuracy", "mce") or known("test_gaussian_accuracy")


def _objection(run: ReportData, measures: Measures, position: int) -> str:
    """Why the test set does not support calling this model more robust than the anchor, or nothing.

    It must be better beyond noise in a deciding measure, no worse under corruptions, and not worse beyond
    noise in any other.
    """

    def gains(*columns: str) -> list[Gain]:
        return _gains([measures.accuracy[name] for name in columns if name in measures.accuracy], position)

    metric, anchor = run.spec.selection.metric, run.anchor_name
    corrupted, gaussian = gains("corruption_accuracy", "mce"), gains("test_gaussian_accuracy")
    shifted, attacked = gains("shifted_accuracy"), _gains(measures.attacks, position)
    deciding = _gains(_deciding(run, measures), position)
    if not deciding:
        untested = f"has not been tested against {anchor}"
        return f"{untested} under attack" if metric == "pgd" else untested
    others = shifted + {"pgd": attacked, "corruptions": [], "shifted": []}.get(metric, gaussian)
    better = [gain.subject for gain in deciding if gain.size.low > 0]
    judged = {gain.subject: gain.size for gain in deciding + corrupted + others}
    worse = [subject for subject, size in judged.items() if size.high < 0]
    no_better = [gain.subject for gain in corrupted if gain.size.value <= TOLERANCE]
    if better and (worse or no_better):
        against = (
            f"did worse in {wording.listing(worse)}" if worse else f"not in {wording.listing(no_better)}"
        )
        return f"beat {anchor} in {better[0]}, but {against}"
    if worse:
        return f"tested worse than {anchor} in {wording.listing(worse)}"
    if better:
        return ""
    subjects = wording.listing(gain.subject for gain in deciding[:2])
    if all(gain.size.value <= TOLERANCE for gain in deciding):
        return f"tested no better than {anchor} in {subjects}"
    return f"is not shown to beat {anchor} in {subjects}"


def _gains(measures: list[Measure], position: int) -> list[Gain]:
    gains = []
    for measure in measures:
        change = measure.estimates[position].change
        if not math.isnan(change.value):
            flipped = Interval(-change.value, -change.high, -change.low)
            gains.append(Gain(measure.subject, flipped if measure.is_error else change))
    return gains


def _cost_too_much(run: ReportData, measures: Measures, position: int) -> bool:
    """Whether its clean test accuracy is, beyond noise, below both the anchor's and what Z stands for."""
    if "test_accuracy" not in measures.accuracy:
        return False
    clean = measures.accuracy["test_accuracy"].estimates[position]
    z = run.spec.selection.min_clean_accuracy
    if z.relative and z.anchor != run.anchor:
        # Z is measured from the baseline, and `change` from the original.
        found = measures.accuracy["test_accuracy"]
        models = [run.models[at or 0].evaluated for at in (run.position(BASELINE), position)]
        clean = found.compared(models, run.seeds)[1]
    return clean.change.high < 0 and (clean.change.high if z.relative else clean.own.high) < z.value


def find_runner_up(run: ReportData, measures: Measures, winner: ComparedModel) -> RunnerUp | None:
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
        runner_up = RunnerUp(model, figures, metric != "pgd" and target.value > TOLERANCE)
        if clean.value > -TOLERANCE and robust.value > TOLERANCE:
            ahead.append(runner_up)
        elif winner.family == BASELINE and clean.high >= 0 and robust.low > 0:
            level.append(runner_up)
    return max(ahead or level, key=lambda runner_up: runner_up.figures[-1][1].own.value, default=None)


def runner_up_item(runner_up: RunnerUp) -> Item:
    figures = "; ".join(
        f"{measure.subject} {percent(own.own.value)}{wording.against(own.change, 'the pick')}" + measure.aside
        for measure, own in runner_up.figures
    )
    text = f"On the test set, {wording.name(runner_up.model)} has {figures}."
    return Item(f"{text} The pick stands: choosing a model by its test figures biases them upward.")
