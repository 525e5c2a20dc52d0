"""LaTeX tables as papers have them: mean ± standard deviation over seeds."""

from collections.abc import Sequence

import numpy as np

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.findings import Findings
from raysearch.report.formats.latex import escape, model_name, small_print, tabular
from raysearch.report.inputs import ReportData
from raysearch.report.marks import corruption_mark
from raysearch.report.measures import Measure
from raysearch.selection.outcomes import read_hits

SPREAD = "the mean and the sample standard deviation over seeds. One seed has no deviation."


def seeds_table(findings: Findings) -> str:
    """A row for each model, and a column for each measure."""
    run = findings.run
    columns = [*findings.measures.accuracy.values(), *findings.measures.attacks]
    rows = []
    for position, model in enumerate(run.models):
        cells = []
        for column in columns:
            values = _by_seed(run, column, model) if column.known(position) else []
            cells.append(_cell(values, column.warning(position), is_ratio=column.is_error))
        rows.append([model_name(findings, model), str(len(model.evaluated)), *cells])
    header = ["Model", "Seeds", *(escape(column.title) for column in columns)]
    unit = "percent, except mCE" if any(column.is_error for column in columns) else "percent"
    return tabular([f"Test figures in {unit}: {SPREAD}"], header, rows)


def corruptions_table(findings: Findings) -> str:
    """A row for each corruption, and a column for each model."""
    run = findings.run
    errors = run.tables["corruption_errors"]
    rows = []
    for name in errors["corruption"].unique():
        cells = []
        for model in run.models:
            seeds = model.rows(errors[errors["corruption"] == name])
            is_whole = len(seeds) == len(model.evaluated)
            values = list(1 - seeds["error"]) if is_whole else []
            cells.append(_cell(values, corruption_mark(run, model, name)))
        rows.append([escape(name), *cells])
    header = ["Corruption", *(model_name(findings, model) for model in run.models)]
    comment = f"Test {run.noun} in percent, over all images and severities: {SPREAD}"
    return tabular([comment], header, rows)


def _by_seed(run: ReportData, measure: Measure, model: ComparedModel) -> list[float]:
    if measure.outcomes is None or not run.spec.task_spec.counts_errors:  # mCE, or a detector's mAP.
        column = measure.column
        if column == "corruption_accuracy" and not run.has_benchmark:
            column = "corruption_accuracy_subset"
        return list(model.rows(run.tables["summary"])[column].astype(float))
    hits = read_hits(measure.outcomes, [model.evaluated])[0]
    right = hits.evened(measure.classes) / hits.cells
    if measure.classes is None:
        return list(right.mean(axis=1))
    labels = measure.classes[: hits.images]
    by_class = [right[:, labels == label].mean(axis=1) for label in np.unique(labels)]
    return list(np.mean(by_class, axis=0))


def _cell(values: Sequence[float], warning: str, *, is_ratio: bool = False) -> str:
    if not values or np.isnan(values).any():
        return "--"
    figures = [float(np.mean(values))]
    if len(values) > 1:
        figures.append(float(np.std(values, ddof=1)))
    texts = (wording.ratio(figure) if is_ratio else f"{100 * figure:.1f}" for figure in figures)
    return r" $\pm$ ".join(texts) + small_print(warning)
