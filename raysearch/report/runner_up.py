"""A model that the rule passed over, and that tested better than its pick."""

from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.selection.estimates import Interval
from raysearch.spec import BASELINE


def runner_up(run: ReportData, measures: Measures) -> tuple[ComparedModel, Measure, Interval] | None:
    """With its lead. It is surely more robust, and not surely less accurate."""
    winner = run.recommended
    if not winner or not winner.evaluated or not measures.deciding:
        return None
    others = [model for model in run.tested if not {*model.evaluated} & {*winner.evaluated}]
    others = [model for model in others if model.family != BASELINE and not run.fault_of(model)]
    if not others:
        return None
    # Gaussian noise only stands in for corruptions, so they say more where they were tested.
    robust = measures.deciding[0 if measures.metric in ("pgd", "shifted") else -1]
    models = [model.evaluated for model in (winner, *others)]
    gains, costs = (measure.compared(models, run.seeds)[1:] for measure in (robust, measures.shown[-1]))
    ahead = [
        (model, robust, gain.change)
        for model, gain, cost in zip(others, gains, costs, strict=True)
        if gain.change.low > 0 and cost.change.high >= 0
    ]
    return max(ahead, key=lambda found: found[2].value, default=None)
