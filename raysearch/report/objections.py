"""Whether the test images support preferring a trained model to the anchor."""

import math
from typing import NamedTuple

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.decision import Reason, better_in, difference, worse_in
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE, ORIGINAL


class Objection(NamedTuple):
    """Why the test images do not support preferring a model to the anchor."""

    reason: Reason
    measure: Measure
    figure: str
    """In words, to follow `has`."""


def is_tested(run: ReportData, measures: Measures, model: ComparedModel) -> bool:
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


def objection_to(run: ReportData, measures: Measures, model: ComparedModel) -> Objection | None:
    """The first that holds, of harm beyond chance, no gain, and a cost in clean accuracy."""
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
    if origin := other_z_anchor(run):
        clean = measure.compared([origin.evaluated, model.evaluated], run.seeds)[1]
        against = f" against {z_anchor_name(run)}"
    is_below_origin = clean.change.high < 0
    highest = clean.change.high if z.relative else clean.score.high
    is_below_z = highest < z.value
    if not (is_below_origin and is_below_z):
        return None
    figure = f"{wording.points(clean.change.value)} points in {measure.subject}{against}, and misses Z"
    return Objection("costs_clean_accuracy", measure, figure)


def other_z_anchor(run: ReportData) -> ComparedModel | None:
    """The tested pick of the family that Z is relative to, unless that is the anchor."""
    z = run.spec.selection.min_clean_accuracy
    if not z.relative or z.anchor == run.anchor:
        return None
    origin = run.model_of(str(z.anchor))
    return origin if origin and origin.evaluated else None


def z_anchor_name(run: ReportData) -> str:
    anchor = run.spec.selection.min_clean_accuracy.anchor
    return f"the {anchor}" if anchor in (BASELINE, ORIGINAL) else f"the family {anchor}"
