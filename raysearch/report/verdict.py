"""The decision as the first screen and the terminal show it, and as JSON."""

import math
import textwrap
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from raysearch.report import wording
from raysearch.report.charts.curves import verdict_chart
from raysearch.report.decision import Decision, runner_up
from raysearch.report.document import Figure, Item, Verdict
from raysearch.report.inputs import ComparedModel, ReportData, command
from raysearch.report.measures import Measure, Measures
from raysearch.report.sections.advice import FAILURES, failure, steps
from raysearch.report.sections.failures import TITLE, weakest
from raysearch.selection.estimates import Interval
from raysearch.units import percent


def verdict(run: ReportData, measures: Measures, decision: Decision) -> Verdict:
    shown = decision.model or decision.compared
    known = [each for each in measures.shown if shown and each.known(run.at(shown))]
    figures, chart = [], None
    if shown and known:
        figures = [_figure(run, each, shown, decision.compared or shown) for each in known]
        figures.append(_certainty(run, measures, known[0], decision.compared or shown))
        chart = verdict_chart(run, known[0], known[-1], [shown, decision.compared or shown])
    note = next(_notes(run, measures, decision), None)
    return Verdict(decision.kind, decision.headline, figures, note, list(_commands(run, decision)), chart)


def _figure(run: ReportData, measure: Measure, shown: ComparedModel, compared: ComparedModel) -> Figure:
    own, other = (measure.estimates[run.at(model)] for model in (shown, compared))
    value, warning = percent(own.own.value), measure.warning(run.at(shown))
    if math.isnan(other.change.value):
        return Figure(measure.title, value, "", wording.span(own.own), warning=warning)
    change, ends = f"{wording.points(other.change.value)} points", wording.span(other.change, wording.points)
    if compared is not shown:
        return Figure(measure.title, value, "", f"{compared.family}: {change} ({ends})", warning=warning)
    tone = "better" if other.change.low > 0 else "worse" if other.change.high < 0 else ""
    return Figure(measure.title, value, change, f"({ends})", tone, warning)


def _certainty(run: ReportData, measures: Measures, lead: Measure, model: ComparedModel) -> Figure:
    at = run.at(model)
    judged = measures.deciding or [lead]
    changes = [each.estimates[at].change for each in (*judged, measures.shown[-1])]
    if math.isnan(changes[0].value):
        own = lead.estimates[at].own
        word = f"±{wording.gap((own.high - own.low) / 2)}"
    elif not any(
        change.low > 0 or change.high < 0 for change in changes[: None if run.spec.is_audit else -1]
    ):
        word = "Could be chance"
    else:
        word = (
            "Beyond chance" if run.spec.is_audit else "Confirmed" if run.has_seeds(model) else "Unconfirmed"
        )
    facts = [wording.count(measures.shown[-1].estimates[at].images, "test image"), "95% intervals"]
    facts[:0] = [] if model.reference else [wording.count(len(model.evaluated), "seed")]
    facts[:0] = [] if math.isnan(changes[0].value) else [f"against {run.anchor_name}"]
    is_biased = run.spec.selection.split == "test" and not run.spec.is_audit
    return Figure("How sure", word, "", ", ".join(facts), warning="selected on them" if is_biased else "")


def _notes(run: ReportData, measures: Measures, decision: Decision) -> Iterator[Item]:
    """The most pressing first."""
    unfinished = f"Unfinished: {' '.join(run.unfinished)}" if run.unfinished else ""
    if failed := textwrap.shorten(failure(run), 120, placeholder="…"):
        yield Item(f"{failed}. {unfinished}" if unfinished else failed, link=FAILURES)
    if unfinished:
        yield Item(unfinished, link="Caveats")
    if (best := decision.compared) and best.pick and not best.pick.meets_minimum and not decision.model:
        reached = f"{percent(best.pick.clean_accuracy)} on the {run.spec.selection.split} images"
        yield Item(f"The most accurate, {wording.short_name(best)}, has {reached}.")
    if decision.model and (ahead := runner_up(run, measures)):
        text = f"{wording.short_name(ahead[0])} tested better, but test figures never choose."
        yield Item(text, link="Figures")
    if decision.model and (found := weakest(run, decision.model)):
        yield Item(found, link=TITLE)


def _commands(run: ReportData, decision: Decision) -> Iterator[Item]:
    if decision.confirm:
        yield Item("Confirm it", decision.confirm)
    if not (model := decision.model):
        commands = [step.command for step in steps(run) if step.command]
        commands += [command(run, "run")] if run.unfinished else []
        yield from (Item("Try", each) for each in commands[:1])
    elif model.pick:
        family = [] if model is run.winner else [f"--family={model.family}"]
        whole = "model.onnx" if find_spec("onnxscript") else "model.pt2"  # ONNX is an extra.
        file = whole if run.spec.task_spec.counts_errors else "model.pth"
        speeds = run.tables["configurations"].reindex(columns=["latency_ms"])["latency_ms"].nunique()
        speed = f" ({run.latency(model):.3g} ms an image)" if speeds > 1 and model.evaluated else ""
        yield Item(f"Export it{speed}", command(run, "export", *family, "--to", file))
    elif run.spec.is_audit and run.spec.task_spec.counts_errors:
        yield Item("To make it more robust, start from", "raysearch init my_model")


def as_json(run: ReportData, measures: Measures, decision: Decision) -> dict[str, Any]:
    """`low` and `high` are the ends of the 95% interval of `difference`, which is from the first model."""
    named = {each.column: each for each in (*measures.shown, *measures.accuracy.values(), *measures.attacks)}

    def describe(model: ComparedModel) -> dict[str, Any]:
        figures, trial_ids = {}, model.evaluated or model.trial_ids
        for name, measure in named.items():
            if measure.known(run.at(model)):
                found = measure.estimates[run.at(model)]
                own, change = found.own, Interval(0, 0, 0) if model.family == run.anchor else found.change
                values = {
                    "value": own.value,
                    "difference": change.value,
                    "low": change.low,
                    "high": change.high,
                }
                values |= {"value_low": own.low, "value_high": own.high}
                figures[name] = {
                    key: None if math.isnan(each) else float(each) for key, each in values.items()
                }
        return {"family": model.family, "trial_id": trial_ids[0], "trial_ids": trial_ids, "measures": figures}

    nothing: dict[str, Any] = {"family": None, "trial_id": None, "trial_ids": [], "measures": {}}
    return {
        "decision": decision.kind,
        "headline": decision.headline,
        **(describe(decision.model) if decision.model else nothing),
        "first": run.anchor,
        "models": list(map(describe, run.models)),
    }
