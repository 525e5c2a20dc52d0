"""The decision as the first screen and the terminal show it."""

from collections.abc import Iterator, Sequence

from raysearch.report import wording
from raysearch.report.advice import Step, audit_steps, search_steps
from raysearch.report.advice.failed_trials import FIRST_FAILURE, failure_sentence
from raysearch.report.charts.verdict import verdict_chart
from raysearch.report.commands import command, export_file
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import WHAT_FAILS, Item, Verdict
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.latency import latency_of, timed_rows
from raysearch.report.measures import Measure, distinct
from raysearch.report.runner_up import runner_up
from raysearch.report.shifted_lag import lag_of
from raysearch.report.verdict_details import other_costs, shares_of_gain
from raysearch.report.verdict_figures import BEYOND_CHANCE, certainty_figure, measure_figure
from raysearch.report.weak_spot import weak_spot
from raysearch.selection.rule import TOLERANCE
from raysearch.units import percent


def search_verdict(findings: Findings) -> Verdict:
    run = findings.run
    decision = findings.decision
    commands = []
    if decision.confirm:
        subject = "the rest of the gain" if decision.reason == "network_gain" else "it"
        commands.append(Item(f"Confirm {subject}", decision.confirm))
    if decision.model:
        commands.append(_export(run, decision.model))
    else:
        commands += _remedy(run, search_steps(run))
    return _verdict(
        findings,
        commands=commands,
        details=list(shares_of_gain(findings)),
        if_clear=_seed_certainty(findings),
        warning="selected on them" if run.spec.selection.split == "test" else "",
    )


def audit_verdict(findings: Findings) -> Verdict:
    run = findings.run
    commands = []
    if not findings.decision.model:
        commands += _remedy(run, audit_steps(run))
    elif run.spec.task_spec.counts_errors:
        commands.append(Item("To make it more robust, start from", "raysearch init my_model"))
    return _verdict(
        findings,
        commands=commands,
        details=list(other_costs(findings)),
        if_clear=BEYOND_CHANCE,
        further_measures=_where_winner_is_behind(findings),
    )


def _verdict(
    findings: Findings,
    *,
    commands: Sequence[Item],
    details: Sequence[str],
    if_clear: str,
    warning: str = "",
    further_measures: Sequence[Measure] = (),
) -> Verdict:
    """`if_clear` and `warning` are for the figure that says how sure the decision is."""
    run = findings.run
    decision = findings.decision
    shown = findings.shown
    known = [measure for measure in findings.measures.shown if shown and measure.known(run.at(shown))]
    figures = []
    chart = None
    if shown and known:
        compared = decision.compared or shown
        deciding = [decision.measure] if decision.measure else []
        listed = distinct([*known, *deciding, *further_measures])
        figures = [measure_figure(run, measure, shown, compared) for measure in listed]
        figures.append(certainty_figure(findings, listed, compared, if_clear, warning))
        chart = verdict_chart(run, known[0], known[-1], [shown, compared])
    note = next(_notes(findings), None)
    return Verdict(decision.kind, decision.headline, figures, note, commands, chart, details)


def _seed_certainty(findings: Findings) -> str:
    """What a search calls a difference that is beyond chance on the test images."""
    decision = findings.decision
    if decision.reason == "network_gain":
        return BEYOND_CHANCE
    model = decision.compared or decision.model
    if model and findings.run.has_seeds(model):
        return "Confirmed"
    return "Unconfirmed"


def _where_winner_is_behind(findings: Findings) -> list[Measure]:
    """Of a comparison: every measure in which the model to ship has the worse figure."""
    winner = findings.decision.model
    rival = findings.decision.compared
    if not winner or not rival:
        return []
    position = findings.run.at(rival)
    behind = []
    for measure in findings.measures.every:
        lead = measure.gain(position).value
        if winner is not rival:  # The first model is kept, so the rival's gain is its loss.
            lead = -lead
        if lead < -TOLERANCE:
            behind.append(measure)
    return behind


def _notes(findings: Findings) -> Iterator[Item]:
    """The most pressing first."""
    run = findings.run
    unfinished = f"Unfinished: {' '.join(run.unfinished)}" if run.unfinished else ""
    if failed := failure_sentence(run):
        if unfinished:
            failed = f"{failed.rstrip('.')}. {unfinished}"
        yield Item(failed, link=FIRST_FAILURE)
    if unfinished:
        yield Item(unfinished, link="Caveats")

    shipped = findings.decision.model
    if not shipped:
        best = findings.decision.compared
        if best and best.pick and not best.pick.meets_minimum:
            reached = f"{percent(best.pick.clean_accuracy)} on the {run.spec.selection.split} images"
            yield Item(f"The most accurate, {wording.short_name(best)}, has {reached}.")
        return
    ahead = runner_up(run, findings.measures)
    if ahead and ahead.model.shipped != shipped.shipped:
        text = f"{wording.short_name(ahead.model)} tested better, but test figures never choose."
        yield Item(text, link="Figures")
    if lag := lag_of(run, shipped):
        yield Item(lag.sentence, link=WHAT_FAILS)
    if shipped.evaluated and (weakest := weak_spot(run, shipped.evaluated[0])):
        yield Item(weakest.sentence, link=WHAT_FAILS)


def _export(run: ReportData, model: ComparedModel) -> Item:
    text = "Export it"
    latency = latency_of(model.rows(run.tables["summary"]))
    speeds_differ = timed_rows(run.tables["configurations"])["latency_ms"].nunique() > 1
    if latency and speeds_differ and model.evaluated:
        text += f" ({latency} an image in {latency.runtime})"
    return Item(text, command(run, "export", "--to", export_file(run, model)))


def _remedy(run: ReportData, steps: Sequence[Step]) -> list[Item]:
    """The one command to try when no model is usable, if there is any."""
    for step in steps:
        if step.command:
            return [Item("Try", step.command)]
    if run.unfinished:
        return [Item("Try", command(run, "run"))]
    return []
