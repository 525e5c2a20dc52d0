"""What to ship. The test images never change the rule's pick: they decide whether its gain is claimed."""

import math
from dataclasses import dataclass
from typing import Literal

from raysearch.report import wording
from raysearch.report.inputs import ComparedModel, ReportData, command, run_with
from raysearch.report.measures import Measure, Measures
from raysearch.selection.estimates import Interval
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE
from raysearch.units import percent

UNDER = {"corruption_accuracy": "under corruptions", "shifted_accuracy": "on the shifted sets"}


@dataclass(frozen=True)
class Decision:
    kind: Literal["use", "promising", "keep_baseline", "none"]
    headline: str
    model: ComparedModel | None = None
    """The one to ship."""
    compared: ComparedModel | None = None
    """The one that was weighed against the anchor. With `none`, the best there is."""
    confirm: str = ""
    """The command that would settle a promising pick."""


def decide(run: ReportData, measures: Measures) -> Decision:
    decision = _of_audit(run, measures) if run.spec.is_audit else _of_search(run, measures)
    if decision.model and (fault := run.fault(decision.model)):
        return _none(f"{wording.short_name(decision.model)} {fault}", decision.model)
    return decision


def _none(why: str, best: ComparedModel | None = None) -> Decision:
    return Decision("none", f"No model is usable: {why}", compared=best)


def _of_audit(run: ReportData, measures: Measures) -> Decision:
    """Another model replaces the first if it is better in one respect, and worse in neither."""
    if not (first := run.model_of(run.anchor)) or not first.evaluated or not measures.shown:
        return _none(f"{run.anchor} has not been scored")
    robust, clean = measures.shown[0], measures.shown[-1]
    others = [model for model in run.models if model is not first and robust.known(run.at(model))]
    if not others:
        figures = (percent(each.estimates[0].own.value) for each in (clean, robust))
        under = UNDER.get(robust.column, "under Gaussian noise")
        headline = "{} scores {} on clean images, and {} {}".format(first.family, *figures, under)
        return Decision("use", headline, first)
    others.sort(key=lambda model: -robust.estimates[run.at(model)].own.value)
    for model in others:
        better, worse = _better_and_worse([robust, clean], run.at(model))
        if better and not worse:
            return Decision("use", f"Use {model.family}: it beats {first.family}", model, model)
    name, (better, worse) = others[0].family, _better_and_worse([robust, clean], run.at(others[0]))
    why = f"it beats {name}" if worse else f"{name} is not shown to differ"
    if better:
        why = f"{name} is better in {better[0]}, but worse in {worse[0]}"
    elif len(others) > 1:
        why = "none of the others beats it"
    return Decision("keep_baseline", f"Keep {first.family}: {why}", first, others[0])


def _of_search(run: ReportData, measures: Measures) -> Decision:
    if not (winner := run.winner):
        return _none(_why_no_pick(run))
    if not winner.pick.meets_minimum:
        return _none(f"none reaches the required {percent(run.minimum)} clean {run.noun}", winner)
    name, anchor = wording.short_name(winner), run.model_of(run.anchor)
    if winner is anchor:
        if len(run.spec.spaces) == 1:
            return Decision("use", f"Use {run.spec.model_names}: it is the only model", winner)
        others = [model for model in run.models if model.pick and model.evaluated and model is not winner]
        nearest = max(others, key=lambda model: getattr(model.pick, run.ranked_by), default=None)
        why = "the rule prefers it" if runner_up(run, measures) else "no configuration beat it"
        return Decision("keep_baseline", f"Keep the baseline: {why}", winner, nearest)

    def promising(why: str, confirm: str = "") -> Decision:
        return Decision("promising", f"{name} is promising, but {why}", winner, winner, confirm)

    if anchor is None or not any(_is_compared(each, run.at(winner)) for each in measures.deciding):
        lacks_attack = run.spec.selection.metric == "pgd" and not run.spec.final.attacks
        attack = [{"name": "pgd", "eps": run.spec.selection.pgd.eps}]
        testing = run_with(run, "final.attacks", attack) if lacks_attack else command(run, "run")
        return promising(f"has not been tested against {run.anchor_name}", testing)
    objection = _objection(run, measures, winner)
    if objection and run.is_acceptable(anchor):
        return Decision("keep_baseline", f"Keep {run.anchor_name}: {name} {objection}", anchor, winner)
    if not run.has_seeds(winner):
        is_planned = run.spec.seed_count > 1
        repeating = command(run, "run") if is_planned else run_with(run, "search.confirm", "pick")
        return promising("needs more seeds to tell a gain from luck", repeating)
    if objection:  # The anchor is no alternative, so only the clean figure is at stake.
        if _better_and_worse([measures.shown[-1]], run.at(winner))[0]:
            return Decision("use", f"Use {name}: {run.anchor_name} is not accurate enough", winner, winner)
        more = [*run.spec.seeds, *range(top := max(run.seeds.values()) + 1, top + 2)]
        return promising(f"is not shown to beat {run.anchor_name}", run_with(run, "seeds", more))
    # A gain on the original may come from more training alone, which the baseline has had too.
    baseline = run.model_of(BASELINE)
    if run.spec.has_original and baseline and baseline is not winner and run.is_acceptable(baseline):
        models, deciding = [baseline.evaluated, winner.evaluated], measures.deciding
        changes = (each.compared(models, run.seeds)[1].change for each in deciding if not each.is_error)
        if not any(change.low > 0 for change in changes) and not _objection(run, measures, baseline):
            headline = f"Keep the baseline: it beats the original, and {name} is not shown to add to that"
            return Decision("keep_baseline", headline, baseline, baseline)
    return Decision("use", f"Use {name}", winner, winner)


def _why_no_pick(run: ReportData) -> str:
    statuses = run.tables["trials"].drop_duplicates("trial_id")["status"].value_counts()
    if statuses.empty:
        return "no trial has finished"
    if "completed" not in statuses:
        return wording.listing(
            f"{wording.count(amount, 'trial')} {kind}" for kind, amount in statuses.items()
        )
    if math.isnan(run.minimum):
        return f"Z is relative to the {run.spec.selection.min_clean_accuracy.anchor}, which has no score"
    return "no configuration has completed all of its seeds"


def _is_compared(measure: Measure, position: int) -> bool:
    return not math.isnan(measure.estimates[position].change.value)


def _better_and_worse(measures: list[Measure], position: int) -> tuple[list[str], list[str]]:
    """The measures in which a model is ahead of the anchor beyond chance, and those in which it is behind."""
    gains = {each.subject: each.gain(position) for each in measures}
    return [key for key in gains if gains[key].low > 0], [key for key in gains if gains[key].high < 0]


def _objection(run: ReportData, measures: Measures, model: ComparedModel) -> str:
    """Why the test images do not support preferring this model to the anchor, or nothing.

    It must be better beyond chance in a deciding measure, no worse under corruptions, not worse beyond
    chance in any other, and as accurate as Z allows.
    """
    at, metric, corrupted = (
        run.at(model),
        run.spec.selection.metric,
        measures.of("corruption_accuracy", "mce"),
    )
    own = measures.of("test_gaussian_accuracy") if metric not in ("pgd", "corruptions", "shifted") else []
    better, _ = _better_and_worse(measures.deciding, at)
    _, worse = _better_and_worse(measures.deciding + corrupted + own + measures.of("shifted_accuracy"), at)
    no_better = [each.subject for each in corrupted if each.gain(at).value <= TOLERANCE]
    if worse:
        return f"tested worse in {worse[0]}"
    if not better:
        return "is not shown to beat it"
    if no_better:
        return f"is no better in {no_better[0]}"
    return f"costs too much clean {run.noun}" if _cost_too_much(run, measures, model) else ""


def _cost_too_much(run: ReportData, measures: Measures, model: ComparedModel) -> bool:
    """Whether its clean test accuracy is, beyond chance, below both the anchor's and what Z stands for."""
    found, z = measures.accuracy["test_accuracy"], run.spec.selection.min_clean_accuracy
    clean = found.estimates[run.at(model)]
    if z.relative and z.anchor != run.anchor and (baseline := run.model_of(BASELINE)):
        # Z is measured from the baseline, and `change` from the original.
        clean = found.compared([baseline.evaluated, model.evaluated], run.seeds)[1]
    return clean.change.high < 0 and (clean.change.high if z.relative else clean.own.high) < z.value


def runner_up(run: ReportData, measures: Measures) -> tuple[ComparedModel, Measure, Interval] | None:
    """A model that the rule passed over, and its lead: surely more robust, and not surely less accurate."""
    winner = run.recommended
    if not winner or not winner.evaluated or not measures.deciding or measures.deciding[0].is_error:
        return None
    others = [model for model in run.tested if not {*model.evaluated} & {*winner.evaluated}]
    others = [model for model in others if model.family != BASELINE]
    if not others:
        return None
    robust, models = measures.deciding[0], [model.evaluated for model in (winner, *others)]
    gains, costs = (each.compared(models, run.seeds)[1:] for each in (robust, measures.shown[-1]))
    ahead = [
        (model, robust, gain.change)
        for model, gain, cost in zip(others, gains, costs, strict=True)
        if gain.change.low > 0 and cost.change.high >= 0
    ]
    return max(ahead, key=lambda found: found[2].value, default=None)
