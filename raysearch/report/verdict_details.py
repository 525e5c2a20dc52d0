"""The sentences under the verdict's figures."""

import math
from collections.abc import Iterator

from raysearch.report import wording
from raysearch.report.decision import Decision
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measures
from raysearch.report.model_names import model_name
from raysearch.selection.estimates import Interval
from raysearch.units import percent

HIGHER_ECE = 0.01
"""ECE has no interval, so a smaller difference goes unmentioned."""
SLOWER = 1.25
"""As a ratio of latencies. Two timings of one model differ by less."""


def shares_of_gain(run: ReportData, measures: Measures, decision: Decision) -> Iterator[str]:
    """Where the network is not the baseline's: what it brings, and what its training adds."""
    shares, model = decision.shares, decision.model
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
    figures = [
        f"{percent(measure.compared([[control.shipped]], run.seeds)[0].own.value)} {measure.subject}"
        for measure in measures.shown
        if measure.known(run.at(model))
    ]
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


def other_costs(run: ReportData, decision: Decision) -> Iterator[str]:
    """Where a comparison's winner is behind in a figure that has no interval."""
    winner = decision.model
    if not run.spec.is_audit or winner is None:
        return
    loser = decision.compared if winner.family == run.anchor else run.model_of(run.anchor)
    if loser is None:
        return
    costs = []
    for column, name in (("ece", "ECE"), ("corruption_ece", "ECE under corruptions")):
        figure, other = _figure(run, winner, column), _figure(run, loser, column)
        if figure >= other + HIGHER_ECE:
            costs.append(f"{name} ({percent(figure)} against {percent(other)})")
    runtimes = {run.spec.references[model.family].is_onnx for model in (winner, loser)}
    if len(runtimes) == 1 and run.latency(winner) >= SLOWER * run.latency(loser):
        costs.append(f"latency ({run.latency(winner):.3g} ms against {run.latency(loser):.3g})")
    if costs:
        yield f"{winner.family} is behind {loser.family} in {wording.listing(costs)}."


def _figure(run: ReportData, model: ComparedModel, column: str) -> float:
    rows = model.rows(run.tables["summary"])
    return float(rows[column].astype(float).mean()) if column in rows else math.nan
