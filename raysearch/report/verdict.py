"""The decision as the first screen and the terminal show it, and as JSON."""

import math
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from raysearch.report import wording
from raysearch.report.charts.curves import verdict_chart
from raysearch.report.decision import Decision, better_in, worse_in
from raysearch.report.document import Figure, Item, Verdict
from raysearch.report.inputs import ComparedModel, ReportData, command
from raysearch.report.measures import Measure, Measures, distinct
from raysearch.report.runner_up import runner_up
from raysearch.report.sample_sizes import images_behind
from raysearch.report.sections.advice import failure_note, lag_note, steps
from raysearch.report.sections.failures import TITLE, weakest
from raysearch.report.shares import Shares
from raysearch.report.verdict_details import other_costs, shares_of_gain
from raysearch.selection.estimates import Interval
from raysearch.selection.rule import TOLERANCE
from raysearch.units import number, percent


def verdict(run: ReportData, measures: Measures, decision: Decision) -> Verdict:
    figures, chart = [], None
    shown = decision.model or decision.compared
    known = [measure for measure in measures.shown if shown and measure.known(run.at(shown))]
    if shown and known:
        compared = decision.compared or shown
        listed = distinct([*known, *_further_measures(run, measures, decision)])
        figures = [_figure(run, measure, shown, compared) for measure in listed]
        figures.append(_certainty(run, measures, decision, listed, compared))
        chart = verdict_chart(run, known[0], known[-1], [shown, compared])
    note = next(_notes(run, measures, decision), None)
    commands = list(_commands(run, decision))
    details = [*shares_of_gain(run, measures, decision), *other_costs(run, decision)]
    return Verdict(decision.kind, decision.headline, figures, note, commands, chart, details)


def _further_measures(run: ReportData, measures: Measures, decision: Decision) -> list[Measure]:
    """The one that decided and, in a comparison, every one in which the winner is behind."""
    further = [decision.measure] if decision.measure else []
    if run.spec.is_audit and decision.model and decision.compared:
        at = run.at(decision.compared)
        sign = 1 if decision.model is decision.compared else -1
        further += [measure for measure in measures.every if sign * measure.gain(at).value < -TOLERANCE]
    return further


def _figure(run: ReportData, measure: Measure, shown: ComparedModel, compared: ComparedModel) -> Figure:
    """The value is that of the trial that ships, and the difference is over the seeds."""
    shipped = measure.shipped[run.at(shown)]
    value = measure.write(shipped.value)
    warning = measure.warning(run.at(shown))
    change = measure.estimates[run.at(compared)].change
    if math.isnan(change.value):
        return Figure(measure.title, value, "", wording.span(shipped, measure.write), warning=warning)

    if measure.is_error:
        amount = number(change.value, "+.3f")
        ends = wording.span(change, lambda end: number(end, "+.3f"))
    else:
        amount = f"{wording.points(change.value)} points"
        ends = wording.span(change, wording.points)
    detail = f"({ends})" if ends else ""
    if any(
        len(model.evaluated) > 1 for model in run.models if model is compared or model.family == run.anchor
    ):
        detail += " over seeds"
    if compared is not shown:
        return Figure(
            measure.title, value, "", f"{compared.family}: {amount} {detail}".strip(), warning=warning
        )
    gain = measure.gain(run.at(compared))
    tone = "better" if gain.low > 0 else "worse" if gain.high < 0 else ""
    return Figure(measure.title, value, amount, detail, tone, warning)


def _certainty(
    run: ReportData, measures: Measures, decision: Decision, listed: list[Measure], model: ComparedModel
) -> Figure:
    at = run.at(model)
    is_compared = any(not math.isnan(measure.gain(at).value) for measure in listed)
    facts = [f"against {run.anchor_name}"] if is_compared else []
    # Nothing is confirmed of a model that is not usable, however far ahead it is.
    if is_compared and decision.kind != "none" and decision.reason != "pick_unusable":
        word = _certainty_of_difference(run, measures, decision, model)
    else:
        interval = listed[0].estimates[at].own
        word = f"±{wording.gap((interval.high - interval.low) / 2)}"
    if model.depends_on_seed:
        facts.append(wording.count(len(model.evaluated), "seed"))
    elif not model.reference:
        facts.append("no seed changes it")
    facts += [images_behind(listed, at), "95% intervals"]
    is_biased = run.spec.selection.split == "test" and not run.spec.is_audit
    warning = "selected on them" if is_biased else ""
    return Figure("How sure", word, "", ", ".join(filter(None, facts)), warning=warning)


def _certainty_of_difference(
    run: ReportData, measures: Measures, decision: Decision, model: ComparedModel
) -> str:
    """Of the figure that decided, so that it never contradicts the headline."""
    at = run.at(model)
    judged = [decision.measure] if decision.measure else measures.deciding or measures.shown
    # That cost is beyond chance against the model that sets Z, which need not be the anchor.
    is_clear = decision.reason == "costs_clean_accuracy" or better_in(judged, at) or worse_in(judged, at)
    if not is_clear:
        return "Could be chance"
    if run.spec.is_audit or decision.reason == "network_gain":
        return "Beyond chance"
    return "Confirmed" if run.has_seeds(model) else "Unconfirmed"


def _notes(run: ReportData, measures: Measures, decision: Decision) -> Iterator[Item]:
    """The most pressing first."""
    unfinished = f"Unfinished: {' '.join(run.unfinished)}" if run.unfinished else ""
    if failed := failure_note(run):
        yield Item(
            f"{failed.text.rstrip('.')}. {unfinished}" if unfinished else failed.text, link=failed.link
        )
    if unfinished:
        yield Item(unfinished, link="Caveats")
    if (best := decision.compared) and best.pick and not best.pick.meets_minimum and not decision.model:
        reached = f"{percent(best.pick.clean_accuracy)} on the {run.spec.selection.split} images"
        yield Item(f"The most accurate, {wording.short_name(best)}, has {reached}.")
    if decision.model and (ahead := runner_up(run, measures)) and ahead[0].shipped != decision.model.shipped:
        text = f"{wording.short_name(ahead[0])} tested better, but test figures never choose."
        yield Item(text, link="Figures")
    if lag := lag_note(run, decision.model):
        yield lag
    if decision.model and (found := weakest(run, decision.model)):
        yield Item(found, link=TITLE)


def _commands(run: ReportData, decision: Decision) -> Iterator[Item]:
    if decision.confirm:
        subject = "the rest of the gain" if decision.reason == "network_gain" else "it"
        yield Item(f"Confirm {subject}", decision.confirm)
    if not (model := decision.model):
        commands = [step.command for step in steps(run) if step.command]
        commands += [command(run, "run")] if run.unfinished else []
        yield from (Item("Try", each) for each in commands[:1])
    elif not run.spec.is_audit:
        whole = "model.onnx" if find_spec("onnxscript") else "model.pt2"  # ONNX is an extra.
        file = whole if run.spec.task_spec.counts_errors else "model.pth"
        speeds = run.tables["configurations"].reindex(columns=["latency_ms"])["latency_ms"].nunique()
        speed = f" ({run.latency(model):.3g} ms an image)" if speeds > 1 and model.evaluated else ""
        yield Item(f"Export it{speed}", command(run, "export", "--to", file))
    elif run.spec.task_spec.counts_errors:
        yield Item("To make it more robust, start from", "raysearch init my_model")


def as_json(run: ReportData, measures: Measures, decision: Decision) -> dict[str, Any]:
    """docs/compare.md describes each key."""
    shipped: dict[str, Any] = {"family": None, "trial_id": None, "trial_ids": [], "measures": {}}
    if decision.model:
        shipped = _model_as_json(run, measures, decision.model)
    return {
        "decision": decision.kind,
        "reason": decision.reason,
        "headline": decision.headline,
        "decided_by": decision.measure.column if decision.measure else None,
        **shipped,
        "shares": _shares_as_json(decision.shares) if decision.shares else None,
        "first": run.anchor,
        "models": [_model_as_json(run, measures, model) for model in run.models],
    }


def _model_as_json(run: ReportData, measures: Measures, model: ComparedModel) -> dict[str, Any]:
    at = run.at(model)
    figures = {}
    for measure in measures.every:
        if not measure.known(at):
            continue
        shipped = measure.shipped[at]
        change = Interval(0, 0, 0) if model.family == run.anchor else measure.estimates[at].change
        figures[measure.column] = {
            "value": _number(shipped.value),
            **_difference_as_json(change),
            "value_low": _number(shipped.low),
            "value_high": _number(shipped.high),
        }
    trial_ids = list(dict.fromkeys([model.shipped, *(model.evaluated or model.trial_ids)]))
    return {"family": model.family, "trial_id": model.shipped, "trial_ids": trial_ids, "measures": figures}


def _shares_as_json(shares: Shares) -> dict[str, Any]:
    return {
        "measure": shares.measure.column,
        "control": shares.control.shipped if shares.control else None,
        "network": _difference_as_json(shares.network),
        "augmentation": _difference_as_json(shares.augmentation),
    }


def _difference_as_json(change: Interval) -> dict[str, float | None]:
    return {"difference": _number(change.value), "low": _number(change.low), "high": _number(change.high)}


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
