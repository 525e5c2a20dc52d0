"""The decision of a search. The test images never change the rule's pick: they decide whether it ships."""

import math
from typing import NamedTuple

from raysearch.report import wording
from raysearch.report.decision import (
    Decision,
    Reason,
    better_in,
    difference,
    no_model,
    though_worse,
    worse_in,
)
from raysearch.report.inputs import ComparedModel, ReportData, command, run_with
from raysearch.report.measures import Measure, Measures
from raysearch.report.model_names import model_name, network_name
from raysearch.report.shares import shares_of
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE, ORIGINAL
from raysearch.units import percent


class Objection(NamedTuple):
    """Why the test images do not support preferring a model to the anchor."""

    reason: Reason
    measure: Measure
    figure: str
    """In words, to follow `has`."""


def decide_search(run: ReportData, measures: Measures) -> Decision:
    winner, anchor = run.winner, run.model_of(run.anchor)
    if not winner:
        return no_model("no_pick", _why_no_pick(run))
    if not winner.pick.meets_minimum:
        why = f"none reaches the required {percent(run.minimum)} clean {run.noun}"
        return no_model("below_z", why, winner)
    if fault := run.fault_of(winner):
        why = f"{_short_name(winner)} {fault.words}"
        if anchor and anchor.evaluated and run.is_acceptable(anchor):
            return Decision(
                "keep_baseline", "pick_unusable", f"Keep {run.anchor_name}: {why}", anchor, winner
            )
        return no_model(fault.reason, why, winner)
    if winner is anchor:
        return _baseline_picked(run, winner)
    if anchor is None or not _is_tested(run, measures, winner):
        return _untested(run, winner)

    objection = _objection(run, measures, winner)
    if objection is None:
        return _with_gain(run, measures, winner)
    why = f"{_short_name(winner)} has {objection.figure}"
    if objection.reason == "costs_clean_accuracy" and (decision := _use_z_anchor(run, measures, why)):
        return decision
    if run.is_acceptable(anchor):
        headline = f"Keep {run.anchor_name}: {why}"
        return Decision("keep_baseline", objection.reason, headline, anchor, winner, objection.measure)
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


def _z_anchor_name(run: ReportData) -> str:
    anchor = run.spec.selection.min_clean_accuracy.anchor
    return f"the {anchor}" if anchor in (BASELINE, ORIGINAL) else f"the family {anchor}"


def _why_no_pick(run: ReportData) -> str:
    statuses = run.tables["trials"].drop_duplicates("trial_id")["status"].value_counts()
    if statuses.empty:
        return "no trial has finished"
    if "completed" not in statuses:
        return wording.listing(
            f"{wording.count(amount, 'trial')} {kind}" for kind, amount in statuses.items()
        )
    if math.isnan(run.minimum):
        return f"Z is relative to {_z_anchor_name(run)}, which has no score"
    return "no configuration has completed all of its seeds"


def _baseline_picked(run: ReportData, baseline: ComparedModel) -> Decision:
    if len(run.spec.spaces) == 1:
        return Decision("use", "only_model", f"Use {_name(run, baseline)}: it is the only model", baseline)
    tested = [model for model in run.models if model.pick and model.evaluated]
    others = [model for model in tested if model.shipped != baseline.shipped]  # A family may pick it too.
    nearest = max(others, key=lambda model: getattr(model.pick, run.ranked_by), default=None)
    score = f"{run.score(getattr(baseline.pick, run.ranked_by))} {run.metric}"
    headline = f"Keep the baseline: the rule picked it, with {score} on the {run.spec.selection.split} images"
    return Decision("keep_baseline", "baseline_picked", headline, baseline, nearest)


def _is_tested(run: ReportData, measures: Measures, model: ComparedModel) -> bool:
    """Whether the test images can decide: a measure that is still to come might object, or show the gain."""
    at = run.at(model)
    compared = [measure.column for measure in measures.every if not math.isnan(measure.gain(at).value)]
    if model.shipped not in model.evaluated or "test_accuracy" not in compared:
        return False
    if run.spec.final.corruptions and "corruption_accuracy" not in compared:
        return False
    if run.spec.data.shifted and "shifted_accuracy" not in compared:
        return False
    has_metric = any(measure.column in compared for measure in measures.selected)
    return has_metric or bool(better_in(measures.deciding, at) or worse_in(measures.deciding, at))


def _untested(run: ReportData, winner: ComparedModel) -> Decision:
    testing = command(run, "run")
    if run.spec.selection.metric == "pgd" and not run.spec.final.attacks:
        testing = run_with(run, "final.attacks", [{"name": "pgd", "eps": run.spec.selection.pgd.eps}])
    headline = f"{_promising(run, winner)}, but has not been tested against {run.anchor_name}"
    return Decision("promising", "untested", headline, winner, winner, confirm=testing)


def _objection(run: ReportData, measures: Measures, model: ComparedModel) -> Objection | None:
    at = run.at(model)
    corrupted = measures.of("corruption_accuracy")
    if worse := worse_in(corrupted, at):
        return Objection("lower_under_corruptions", worse[0], difference(worse[0], at))
    if worse := worse_in(measures.of("shifted_accuracy"), at):
        return Objection("worse_on_shifted_sets", worse[0], difference(worse[0], at))
    if not better_in(measures.deciding, at):
        if worse := worse_in(measures.selected, at):
            return Objection("worse_in_metric", worse[0], difference(worse[0], at))
        compared = (measure for measure in measures.deciding if not math.isnan(measure.gain(at).value))
        measure = next(compared, measures.shown[-1])
        return Objection("no_clear_gain", measure, f"{difference(measure, at)}, which could be chance")
    if corrupted and corrupted[0].gain(at).value < -TOLERANCE:
        return Objection("lower_under_corruptions", corrupted[0], difference(corrupted[0], at))
    return _clean_cost(run, measures, model)


def _clean_cost(run: ReportData, measures: Measures, model: ComparedModel) -> Objection | None:
    """An objection if its clean test accuracy is, beyond chance, below both Z and the model that sets Z."""
    measure = measures.accuracy["test_accuracy"]
    z = run.spec.selection.min_clean_accuracy
    clean = measure.estimates[run.at(model)]
    against = ""
    if origin := _other_z_anchor(run):
        clean = measure.compared([origin.evaluated, model.evaluated], run.seeds)[1]
        against = f" against {_z_anchor_name(run)}"
    highest = clean.change.high if z.relative else clean.own.high
    if not (clean.change.high < 0 and highest < z.value):
        return None
    figure = f"{wording.points(clean.change.value)} points in {measure.subject}{against}, and misses Z"
    return Objection("costs_clean_accuracy", measure, figure)


def _other_z_anchor(run: ReportData) -> ComparedModel | None:
    """The tested pick of the family that Z is relative to, unless that is the anchor."""
    z = run.spec.selection.min_clean_accuracy
    origin = run.model_of(str(z.anchor)) if z.relative and z.anchor != run.anchor else None
    return origin if origin and origin.evaluated else None


def _use_z_anchor(run: ReportData, measures: Measures, why: str) -> Decision | None:
    """In place of a pick that fell short of Z on the test images, if that model has a gain of its own."""
    origin = _other_z_anchor(run)
    if origin is None or not run.is_acceptable(origin) or not run.has_seeds(origin):
        return None
    if not _is_tested(run, measures, origin) or _objection(run, measures, origin):
        return None
    gained = better_in(measures.deciding, run.at(origin))[0]
    headline = f"Use {_name(run, origin)}: {why}"
    shares = shares_of(run, gained, origin)
    return Decision("use", "pick_misses_z", headline, origin, origin, gained, shares=shares)


def _without_alternative(
    run: ReportData, measures: Measures, winner: ComparedModel, anchor: ComparedModel
) -> Decision:
    """The anchor misses Z or is of no use, so only the clean figure is at stake."""
    clean, at = measures.accuracy["test_accuracy"], run.at(winner)
    if better_in([clean], at):
        lack = run.fault(anchor) or "misses Z"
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
    return Decision("promising", "no_clear_gain", headline, winner, winner, clean, confirm)


def _with_gain(run: ReportData, measures: Measures, winner: ComparedModel) -> Decision:
    gains, baseline = better_in(measures.deciding, run.at(winner)), run.model_of(BASELINE)
    if run.has_seeds(winner) and baseline and _training_alone_does_it(run, measures, winner, baseline):
        gained = better_in(measures.deciding, run.at(baseline))[0]
        headline = (
            f"Keep the baseline: it has {difference(gained, run.at(baseline))} against the original, "
            f"and {_short_name(winner)} is not shown to add to that"
        )
        return Decision("keep_baseline", "training_alone", headline, baseline, baseline, gained)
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
    return not _objection(run, measures, baseline)


def _claim(
    run: ReportData, winner: ComparedModel, gains: list[Measure], reason: Reason, remark: str
) -> Decision:
    """`Use` for a gain beyond chance in these measures, unless it may be the luck of one seed."""
    name, at = _name(run, winner), run.at(winner)
    if run.has_seeds(winner):
        headline = f"Use {name}: {difference(gains[0], at)}{remark}"
        shares = shares_of(run, gains[0], winner)
        return Decision("use", reason, headline, winner, winner, gains[0], shares=shares)
    for measure in gains:
        shares = shares_of(run, measure, winner)
        if shares and shares.control and shares.network.low > 0 and run.has_seeds(shares.control):
            headline = f"Use {name}: {difference(measure, at)}{remark}"
            return Decision("use", "network_gain", headline, winner, winner, measure, _repeating(run), shares)
    headline = f"{_promising(run, winner)}, but its {difference(gains[0], at)} may be a lucky seed"
    shares = shares_of(run, gains[0], winner)
    return Decision("promising", "too_few_seeds", headline, winner, winner, gains[0], _repeating(run), shares)


def _repeating(run: ReportData) -> str:
    """The command that tests the pick and the baseline with more seeds."""
    is_planned = run.spec.seed_count > 1
    return command(run, "run") if is_planned else run_with(run, "search.confirm", "pick")
