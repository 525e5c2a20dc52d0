"""The sentences under the verdict's figures."""

import math
from collections.abc import Iterator

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.latency import NOTICEABLY_SLOWER, ONNXRUNTIME, TORCH, Latency, latency_of
from raysearch.report.model_names import model_name
from raysearch.selection.estimates import Interval
from raysearch.units import percent

HIGHER_ECE = 0.01
"""ECE has no interval, so a smaller difference goes unmentioned."""


def shares_of_gain(findings: Findings) -> Iterator[str]:
    """Where the network is not the baseline's: what it brings, and what its training adds."""
    run = findings.run
    shares = findings.decision.shares
    model = findings.decision.model
    if shares is None or model is None:
        return
    control = shares.control
    if control is None:
        yield "Its network was not tested without augmentation, so the gain is that of both together."
        return
    if control.shipped == model.shipped:
        yield f"The whole gain is the network's: {_points(shares.network)}, with no augmentation."
        return
    assert control.configuration
    name = model_name(control.configuration, run.spec)
    figures = []
    for measure in findings.measures.shown:
        if measure.known(run.at(model)):
            (estimate,) = measure.compared([[control.shipped]], run.seeds)
            figures.append(f"{percent(estimate.score.value)} {measure.subject}")
    yield f"Network's share: {_points(shares.network)}. {name}, has {wording.listing(figures)}."
    doubt = "" if run.has_seeds(model) else ", not confirmed until it has more seeds"
    yield f"{_what_was_added(model, control)}: {_points(shares.augmentation)}{doubt}."


def _what_was_added(model: ComparedModel, control: ComparedModel) -> str:
    assert model.configuration and control.configuration
    if not model.configuration.augment:
        return "Training's share"
    if model.configuration.adaptation is control.configuration.adaptation:
        return "Augmentation's share"
    return "Augmentation's share, with the training that it takes"


def _points(share: Interval) -> str:
    return f"{wording.points(share.value)} points ({wording.span(share, wording.points)})"


def other_costs(findings: Findings) -> Iterator[str]:
    """Where a comparison's winner is behind in a figure that has no interval."""
    run = findings.run
    winner = findings.decision.model
    if winner is None:
        return
    loser = findings.decision.compared if winner.family == run.anchor else run.model_of(run.anchor)
    if loser is None:
        return
    costs = []
    for column, name in (("ece", "ECE"), ("corruption_ece", "ECE under corruptions")):
        winners_ece = _figure(run, winner, column)
        losers_ece = _figure(run, loser, column)
        if winners_ece >= losers_ece + HIGHER_ECE:
            costs.append(f"{name} ({percent(winners_ece)} against {percent(losers_ece)})")
    winners_latency = _latency(run, winner)
    losers_latency = _latency(run, loser)
    if winners_latency and losers_latency:
        slowdown = winners_latency.times_slower_than(losers_latency)
        if slowdown and slowdown >= NOTICEABLY_SLOWER:
            costs.append(
                f"latency ({winners_latency} against {wording.three_digits(losers_latency.milliseconds)})"
            )
    if costs:
        yield f"{winner.family} is behind {loser.family} in {wording.listing(costs)}."


def _latency(run: ReportData, reference: ComparedModel) -> Latency | None:
    is_onnx = run.spec.references[reference.family].is_onnx
    return latency_of(reference.rows(run.tables["summary"]), ONNXRUNTIME if is_onnx else TORCH)


def _figure(run: ReportData, model: ComparedModel, column: str) -> float:
    rows = model.rows(run.tables["summary"])
    return float(rows[column].astype(float).mean()) if column in rows else math.nan
