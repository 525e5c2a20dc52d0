"""The decision of a search. The test images never change the rule's pick: they decide whether it ships."""

import math

from raysearch.report import wording
from raysearch.report.commands import command, run_with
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
from raysearch.report.model_names import model_name, network_name
from raysearch.report.objections import is_tested, objection_to, other_z_anchor, z_anchor_name
from raysearch.report.shares import shares_of
from raysearch.spec import BASELINE
from raysearch.units import percent


def decide_search(run: ReportData, measures: Measures) -> Decision:
    winner = run.winner
    anchor = run.model_of(run.anchor)
    if not winner:
        return no_model("no_pick", _why_no_pick(run))
    if not winner.pick.meets_minimum:
        why = f"none reaches the required {percent(run.minimum)} clean {run.noun}"
        return no_model("below_z", why, winner)
    if fault := run.fault_of(winner):
        why = f"{_short_name(winner)} {fault.words}"
        if anchor and anchor.evaluated and run.is_acceptable(anchor):
            headline = f"Keep {run.anchor_name}: {why}"
            return Decision("keep_baseline", "pick_unusable", headline, model=anchor, compared=winner)
        return no_model(fault.reason, why, winner)
    if winner is anchor:
        return _baseline_picked(run, winner)
    if anchor is None or not is_tested(run, measures, winner):
        return _untested(run, winner)

    objection = objection_to(run, measures, winner)
    if objection is None:
        return _with_gain(run, measures, winner)
    why = f"{_short_name(winner)} has {objection.figure}"
    if objection.reason == "costs_clean_accuracy" and (decision := _use_z_anchor(run, measures, why)):
        return decision
    if run.is_acceptable(anchor):
        headline = f"Keep {run.anchor_name}: {why}"
        return Decision(
            "keep_baseline",
            objection.reason,
            headline,
            model=anchor,
            compared=winner,
            measure=objection.measure,
        )
    return _without_alternative(run, measures, winner, anchor)


def _name(run: ReportData, model: ComparedModel) -> str:
    assert model.configuration
    return model_name(model.configuration, run.spec)


def _short_name(model: ComparedModel) -> str:
    """Of a pick that does not ship. Where its settings are too long for a headline, its network remains."""
    assert model.configuration
    name = wording.short_name(model)
    if name == wording.name(model):
        return name
    return f"{name} ({network_name(model.configuration.model)})"


def _promising(run: ReportData, model: ComparedModel) -> str:
    name = _name(run, model)
    if name.startswith("the "):  # A library's name for a network keeps its small letters.
        name = wording.capital(name)
    return f"{name}, is promising"


def _why_no_pick(run: ReportData) -> str:
    statuses = run.tables["trials"].drop_duplicates("trial_id")["status"].value_counts()
    if statuses.empty:
        return "no trial has finished"
    if "completed" not in statuses:
        counts = [f"{wording.count(amount, 'trial')} {status}" for status, amount in statuses.items()]
        return wording.listing(counts)
    if math.isnan(run.minimum):
        return f"Z is relative to {z_anchor_name(run)}, which has no score"
    return "no configuration has completed all of its seeds"


def _baseline_picked(run: ReportData, baseline: ComparedModel) -> Decision:
    if len(run.spec.spaces) == 1:
        headline = f"Use {_name(run, baseline)}: it is the only model"
        return Decision("use", "only_model", headline, model=baseline)
    tested = [model for model in run.models if model.pick and model.evaluated]
    others = [model for model in tested if model.shipped != baseline.shipped]  # A family may pick it too.
    nearest = max(others, key=lambda model: getattr(model.pick, run.metric.column), default=None)
    score = f"{run.metric.write(getattr(baseline.pick, run.metric.column))} {run.metric.title}"
    headline = f"Keep the baseline: the rule picked it, with {score} on the {run.spec.selection.split} images"
    return Decision("keep_baseline", "baseline_picked", headline, model=baseline, compared=nearest)


def _untested(run: ReportData, winner: ComparedModel) -> Decision:
    testing = command(run, "run")
    if run.spec.selection.metric == "pgd" and not run.spec.final.attacks:
        testing = run_with(run, "final.attacks", [{"name": "pgd", "eps": run.spec.selection.pgd.eps}])
    headline = f"{_promising(run, winner)}, but has not been tested against {run.anchor_name}"
    return Decision("promising", "untested", headline, model=winner, compared=winner, confirm=testing)


def _use_z_anchor(run: ReportData, measures: Measures, why: str) -> Decision | None:
    """In place of a pick that fell short of Z on the test images, if that model has a gain of its own."""
    origin = other_z_anchor(run)
    if origin is None or not run.is_acceptable(origin) or not run.has_seeds(origin):
        return None
    if not is_tested(run, measures, origin) or objection_to(run, measures, origin):
        return None
    gained = better_in(measures.deciding, run.at(origin))[0]
    headline = f"Use {_name(run, origin)}: {why}"
    shares = shares_of(run, gained, origin)
    return Decision(
        "use", "pick_misses_z", headline, model=origin, compared=origin, measure=gained, shares=shares
    )


def _without_alternative(
    run: ReportData, measures: Measures, winner: ComparedModel, anchor: ComparedModel
) -> Decision:
    """The anchor misses Z or is of no use, so only the clean figure is at stake."""
    clean = measures.accuracy["test_accuracy"]
    at = run.at(winner)
    if better_in([clean], at):
        fault = run.fault_of(anchor)
        lack = fault.words if fault else "misses Z"
        remark = f", and {run.anchor_name} {lack}"
        if worse := worse_in(measures.shown + measures.of("shifted_accuracy"), at):
            remark += f". It costs {wording.gap(worse[0].gain(at).value)} in {worse[0].subject}"
        return _claim(run, winner, [clean], "first_unacceptable", remark)
    if not run.has_seeds(winner):
        confirm = _repeating(run)
    elif not (winner.depends_on_seed or anchor.depends_on_seed):
        confirm = ""  # More seeds would give the same two models.
    else:
        unused = max(run.seeds.values()) + 1
        confirm = run_with(run, "seeds", [*run.spec.seeds, unused, unused + 1])
    figure = difference(clean, at)
    headline = f"{_promising(run, winner)}, but {figure} is no clear gain on {run.anchor_name}"
    return Decision(
        "promising", "no_clear_gain", headline, model=winner, compared=winner, measure=clean, confirm=confirm
    )


def _with_gain(run: ReportData, measures: Measures, winner: ComparedModel) -> Decision:
    baseline = run.model_of(BASELINE)
    if run.has_seeds(winner) and baseline and _training_alone_does_it(run, measures, winner, baseline):
        gained = better_in(measures.deciding, run.at(baseline))[0]
        headline = (
            f"Keep the baseline: it has {difference(gained, run.at(baseline))} against the original, "
            f"and {_short_name(winner)} is not shown to add to that"
        )
        return Decision(
            "keep_baseline", "training_alone", headline, model=baseline, compared=baseline, measure=gained
        )
    gains = better_in(measures.deciding, run.at(winner))
    return _claim(run, winner, gains, "gain", though_worse(measures.deciding, run.at(winner)))


def _training_alone_does_it(
    run: ReportData, measures: Measures, winner: ComparedModel, baseline: ComparedModel
) -> bool:
    """A gain on the original may come from more training alone, which the baseline has had too."""
    if not run.spec.has_original or baseline is winner or not run.is_acceptable(baseline):
        return False
    models = [baseline.evaluated, winner.evaluated]
    if any(measure.compared(models, run.seeds)[1].change.low > 0 for measure in measures.deciding):
        return False
    return not objection_to(run, measures, baseline)


def _claim(
    run: ReportData, winner: ComparedModel, gains: list[Measure], reason: Reason, remark: str
) -> Decision:
    """`Use` for a gain beyond chance in these measures, unless it may be the luck of one seed."""
    name = _name(run, winner)
    at = run.at(winner)
    if run.has_seeds(winner):
        return Decision(
            "use",
            reason,
            f"Use {name}: {difference(gains[0], at)}{remark}",
            model=winner,
            compared=winner,
            measure=gains[0],
            shares=shares_of(run, gains[0], winner),
        )
    for measure in gains:
        shares = shares_of(run, measure, winner)
        if shares and shares.control and shares.network.low > 0 and run.has_seeds(shares.control):
            return Decision(
                "use",
                "network_gain",
                f"Use {name}: {difference(measure, at)}{remark}",
                model=winner,
                compared=winner,
                measure=measure,
                confirm=_repeating(run),
                shares=shares,
            )
    return Decision(
        "promising",
        "too_few_seeds",
        f"{_promising(run, winner)}, but its {difference(gains[0], at)} may be a lucky seed",
        model=winner,
        compared=winner,
        measure=gains[0],
        confirm=_repeating(run),
        shares=shares_of(run, gains[0], winner),
    )


def _repeating(run: ReportData) -> str:
    """The command that tests the pick and the baseline with more seeds."""
    if run.spec.seed_count > 1:  # The spec asks for them already.
        return command(run, "run")
    return run_with(run, "search.confirm", "pick")
