"""Whether a model's confidence can be trusted, and what it gains by refusing its least sure answers."""

import pandas as pd

from raysearch.report.charts.calibration import calibration_charts
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import Charts, Paragraph, Row, Section, Table, TableCell
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE
from raysearch.units import MISSING, percent

TITLE = "Confidence"
HEADER = ("Model", "Clean ECE", "Corrupted ECE", "Threshold", "Clean, above it", "Corrupted, above it")
KEY = (
    "Confidence is the probability that a model gives its answer. ECE, the expected calibration error, is "
    "the mean gap between confidence and accuracy: 0 is best. The threshold is the lowest confidence that "
    "halves the errors on the validation images, if there are any. All are of each model's first seed."
)


def confidence(findings: Findings) -> Section:
    run = findings.run
    shown = findings.shown
    if not shown or _bins(run, shown).empty:
        return Section(TITLE, [])
    rows = [Row(_cells(run, model), chosen=model is shown) for model in run.models if len(_bins(run, model))]
    charts = calibration_charts(shown.family, _bins(run, shown))
    return Section(TITLE, [Table(HEADER, rows), Paragraph(KEY, minor=True), Charts(charts)])


def _bins(run: ReportData, model: ComparedModel) -> pd.DataFrame:
    """The rows of `calibration` of its first seed, on the test images."""
    table = run.tables["calibration"]
    return table[(table["split"] == "test") & table["trial_id"].isin(model.evaluated[:1])]


def _cells(run: ReportData, model: ComparedModel) -> list[TableCell]:
    figures = model.rows(run.tables["summary"]).iloc[0]
    threshold = figures["reject_threshold"]
    bins = _bins(run, model)
    return [
        TableCell(model.family),
        TableCell(percent(figures["ece"])),
        TableCell(percent(figures["corruption_ece"])),
        TableCell(percent(threshold, 0)),
        _above_threshold(bins[bins["measure"] == "clean"], threshold),
        _above_threshold(bins[bins["measure"] == "corruption"], threshold),
    ]


def _above_threshold(bins: pd.DataFrame, threshold: float) -> TableCell:
    sure = bins[bins["above"] >= threshold - TOLERANCE]
    answered = sure["total"].sum()
    if not answered:
        return TableCell(MISSING)
    share = f"answers {percent(answered / bins['total'].sum(), 0)} of images"
    return TableCell(f"{percent(sure['correct'].sum() / answered)} right", [share])
