"""The figures under the verdict's headline."""

import math

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.decision import better_in, worse_in
from raysearch.report.document import Figure
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure
from raysearch.report.sample_sizes import images_behind
from raysearch.selection.estimates import Interval
from raysearch.units import number

BEYOND_CHANCE = "Beyond chance"
COULD_BE_CHANCE = "Could be chance"


def measure_figure(
    run: ReportData, measure: Measure, shown: ComparedModel, compared: ComparedModel
) -> Figure:
    """The value is that of the trial that ships. The difference is `compared`'s, over the seeds."""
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
    both = [compared, run.model_of(run.anchor)]
    if any(model and len(model.evaluated) > 1 for model in both):
        detail += " over seeds"
    if compared is not shown:
        detail = f"{compared.family}: {amount} {detail}".strip()
        return Figure(measure.title, value, "", detail, warning=warning)
    return Figure(measure.title, value, amount, detail, _tone(measure.gain(run.at(compared))), warning)


def _tone(gain: Interval) -> str:
    if gain.low > 0:
        return "better"
    if gain.high < 0:
        return "worse"
    return ""


def certainty_figure(
    findings: Findings, listed: list[Measure], model: ComparedModel, if_clear: str, warning: str
) -> Figure:
    """How sure the decision is. `if_clear` is the word for a difference that is beyond chance."""
    run = findings.run
    decision = findings.decision
    position = run.at(model)
    is_compared = any(not math.isnan(measure.gain(position).value) for measure in listed)
    # Nothing is confirmed of a model that is not usable, however far ahead it is.
    is_usable = decision.kind != "none" and decision.reason != "pick_unusable"
    if not is_compared or not is_usable:
        score = listed[0].estimates[position].score
        word = f"±{wording.gap((score.high - score.low) / 2)}"
    elif _is_beyond_chance(findings, position):
        word = if_clear
    else:
        word = COULD_BE_CHANCE

    facts = []
    if is_compared:
        facts.append(f"against {run.anchor_name}")
    if model.depends_on_seed:
        facts.append(wording.count(len(model.evaluated), "seed"))
    elif not model.reference:
        facts.append("no seed changes it")
    if images := images_behind(listed, position):
        facts.append(images)
    facts.append("95% intervals")
    return Figure("How sure", word, "", ", ".join(facts), warning=warning)


def _is_beyond_chance(findings: Findings, position: int) -> bool:
    """Whether the difference that decided is, so that "How sure" agrees with the headline."""
    decision = findings.decision
    if decision.reason == "costs_clean_accuracy":
        # That reason is only given for a loss beyond chance. The loss is against the model that sets the
        # lowest clean accuracy, which need not be the one that the measures below are compared with.
        return True
    if decision.measure:
        judged = [decision.measure]
    elif findings.measures.deciding:
        judged = findings.measures.deciding
    else:
        judged = findings.measures.shown
    return bool(better_in(judged, position) or worse_in(judged, position))
