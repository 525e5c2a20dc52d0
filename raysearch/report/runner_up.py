"""A model that the rule passed over, and that tested better than its pick."""

from dataclasses import dataclass

from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.spec import BASELINE


@dataclass(frozen=True)
class RunnerUp:
    model: ComparedModel
    measure: Measure
    lead: float
    """Over the pick, in that measure."""


def runner_up(run: ReportData, measures: Measures) -> RunnerUp | None:
    """It is surely more robust, and not surely less accurate."""
    winner = run.recommended
    if not winner or not winner.evaluated or not measures.deciding:
        return None
    others = [model for model in run.tested if set(model.evaluated).isdisjoint(winner.evaluated)]
    others = [model for model in others if model.family != BASELINE and not run.fault_of(model)]
    if not others:
        return None
    (robust,) = measures.main_robustness
    clean = measures.shown[-1]
    trial_ids = [model.evaluated for model in (winner, *others)]
    gains = robust.compared(trial_ids, run.seeds)[1:]
    costs = clean.compared(trial_ids, run.seeds)[1:]
    ahead = [
        RunnerUp(model, robust, gain.change.value)
        for model, gain, cost in zip(others, gains, costs, strict=True)
        if gain.change.low > 0 and cost.change.high >= 0
    ]
    return max(ahead, key=lambda found: found.lead, default=None)
