"""A table of test figures with a row for each compared model, and its key. Several sections have one."""

from collections.abc import Iterator, Sequence

import pandas as pd

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import Row, Table, TableCell
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure, Measures

HEADLINE_ATTACKS = 2
"""So many attacks have a column among the main figures. If there are more, all get tables of their own."""


def model_cell(run: ReportData, model: ComparedModel) -> TableCell:
    notes = []
    if model.label:
        notes.append(model.label)
    if model is run.recommended:
        notes.append("overall pick")
    if run.is_outside_reference(model) and model.family != run.anchor:
        notes.append("reference")
    seeds = len(model.evaluated or model.trial_ids)
    if seeds > 1:
        notes.append(f"{seeds} seeds")
    return TableCell(model.family, notes)


def measure_table(
    run: ReportData, columns: Sequence[Measure], title: str = "", chosen: ComparedModel | None = None
) -> Table:
    rows = []
    for position, model in enumerate(run.models):
        cells = [_measure_cell(column, position) for column in columns]
        rows.append(Row([model_cell(run, model), *cells], chosen=model is chosen))
    return Table(["Model", *(column.title for column in columns)], rows, title)


def _measure_cell(measure: Measure, position: int) -> TableCell:
    estimate = measure.estimates[position]
    notes = []
    if ends := wording.span(estimate.score, measure.write):
        notes.append(ends)
    if not measure.is_error and pd.notna(estimate.change.value):
        notes.append(wording.delta(estimate.change))
    return TableCell(measure.write(estimate.score.value), notes, measure.warning(position))


def measure_key(run: ReportData, measures: Measures, columns: Sequence[Measure]) -> Iterator[str]:
    """How to read a `measure_table`."""
    yield "Under each figure is its 95% interval."
    if any(len(model.evaluated) > 1 for model in run.models):
        yield "Figures here are means over seeds, while the verdict's values are of the one seed that ships."
    if clean := measures.accuracy.get("test_accuracy"):
        images = clean.estimates[0].images
        yield f"Unless it says otherwise, a column is on the test set ({wording.count(images, 'image')})."
        if len(run.models) > 1:
            yield f"Δ is the paired difference from {run.anchor_name}, in points."
        for column in columns:
            if column.meaning:
                yield f"{column.title} is {column.meaning}."
            if column.estimates[0].images not in (images, 0):
                yield f"{column.title} used {wording.count(column.estimates[0].images, 'image')}."
    if measures.attacks:
        yield "An attack's column is the accuracy left after the worst change it found, of up to that size."
    mce = measures.accuracy.get("mce")
    if mce and _lacks_an_interval(run, mce):
        yield "Where an mCE has no interval, none can be given: too few images were wrong under a corruption."
    if mce:
        yield "A lower mCE is better. It weighs most the corruptions under which its divisor errs least."
    if balanced := [column.subject for column in columns if column.classes is not None]:
        yield f"These are means over classes: {wording.listing(balanced)}."


def _lacks_an_interval(run: ReportData, mce: Measure) -> bool:
    """The normalizer's own mCE is 1 by definition, and needs none."""
    return any(
        mce.known(position) and pd.isna(mce.estimates[position].score.low)
        for position, model in enumerate(run.models)
        if model.family != run.normalizer
    )
