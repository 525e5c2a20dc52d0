"""The decision of an audit or a comparison: whether another model should replace the first."""

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.decision import (
    Decision,
    Reason,
    better_in,
    difference,
    no_model,
    though_worse,
    worse_in,
)
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.units import percent

UNDER = {"corruption_accuracy": "under corruptions", "shifted_accuracy": "on the shifted sets"}


def decide_audit(run: ReportData, measures: Measures) -> Decision:
    """Another model replaces the first if it is better in robustness or clean, and worse in neither."""
    first = run.model_of(run.anchor)
    if not first or not first.evaluated or not measures.shown:
        return no_model("not_scored", f"{run.anchor} has not been scored")
    robust = measures.shown[0]
    clean = measures.shown[-1]
    others = [model for model in run.models if model is not first and robust.known(run.at(model))]
    others.sort(key=lambda model: -robust.estimates[run.at(model)].score.value)
    usable = [model for model in others if not run.fault_of(model)]

    if fault := run.fault_of(first):
        if not usable:
            return no_model(fault.reason, f"{wording.short_name(first)} {fault.words}", first)
        headline = f"Use {usable[0].family}: {first.family} {fault.words}"
        return Decision("use", "first_unacceptable", headline, model=usable[0], compared=usable[0])
    if not others:
        return _only_model(first, run.at(first), robust, clean)
    if not usable:
        fault = run.fault_of(others[0])
        assert fault
        headline = f"Keep {first.family}: {others[0].family} {fault.words}"
        return Decision("keep_baseline", "pick_unusable", headline, model=first, compared=others[0])
    for model in usable:
        at = run.at(model)
        gains = better_in([robust, clean], at)
        if gains and not worse_in([robust, clean], at):
            return _replace_first(run, measures, model, gains[0])
    return _keep_first(run, first, usable[0], [robust, clean])


def _only_model(model: ComparedModel, at: int, robust: Measure, clean: Measure) -> Decision:
    on_clean = f"{percent(clean.shipped[at].value)} on clean images"
    damaged = f"{percent(robust.shipped[at].value)} {UNDER.get(robust.column, 'under Gaussian noise')}"
    return Decision("use", "only_model", f"{model.family} scores {on_clean}, and {damaged}", model)


def _replace_first(run: ReportData, measures: Measures, model: ComparedModel, gained: Measure) -> Decision:
    headline = f"Use {model.family}: {difference(gained, run.at(model))} against {run.anchor}"
    headline += though_worse(measures.every, run.at(model))
    return Decision("use", "gain", headline, model=model, compared=model, measure=gained)


def _keep_first(
    run: ReportData, first: ComparedModel, rival: ComparedModel, weighed: list[Measure]
) -> Decision:
    at = run.at(rival)
    better = better_in(weighed, at)
    worse = worse_in(weighed, at)
    reason: Reason
    if better:
        reason = "trade_off"
        why = f"{difference(better[0], at)}, but {difference(worse[0], at)}"
    elif worse:
        reason = "first_is_better"
        why = difference(worse[0], at)
    else:
        reason = "no_clear_gain"
        why = f"{difference(weighed[0], at)}, which could be chance"
    headline = f"Keep {first.family}: {rival.family} has {why}"
    deciding = worse[0] if worse else weighed[0]
    return Decision("keep_baseline", reason, headline, model=first, compared=rival, measure=deciding)
