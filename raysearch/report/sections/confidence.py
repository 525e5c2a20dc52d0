"""Whether a model's confidence can be trusted, and what it gains by refusing its least sure answers."""

import pandas as pd
import plotly.graph_objects as go

from raysearch.evaluation.answers import ECE_BINS
from raysearch.report.charts import GREY, PALETTE, Chart, Style, figure
from raysearch.report.document import Charts, Paragraph, Row, Section, Table, TableCell
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.units import MISSING, percent

IMAGES = {"clean": Style(PALETTE[0], "circle", "solid"), "corruption": Style(PALETTE[1], "diamond", "solid")}
NAMES = {"clean": "Clean", "corruption": "Corrupted"}
KEY = (
    "Confidence is the probability that a model gives its answer. ECE, the expected calibration error, is "
    "the mean gap between confidence and accuracy: 0 is best. The threshold is the lowest confidence that "
    "halves the errors on the validation images, if there are any. All are of each model's first seed."
)


def confidence(run: ReportData, shown: ComparedModel | None) -> Section:
    table = run.tables["calibration"]
    table = table[table["split"] == "test"]
    bins = {model.family: table[table["trial_id"].isin(model.evaluated[:1])] for model in run.models}
    rows = [_row(run, model, bins[model.family], shown) for model in run.models if len(bins[model.family])]
    if not rows or not shown or bins[shown.family].empty:
        return Section("Confidence", [])
    header = ["Model", "Clean ECE", "Corrupted ECE", "Threshold", "Clean, above it", "Corrupted, above it"]
    charts = _charts(shown.family, bins[shown.family])
    return Section("Confidence", [Table(header, rows), Paragraph(KEY, minor=True), Charts(charts)])


def _row(run: ReportData, model: ComparedModel, bins: pd.DataFrame, shown: ComparedModel | None) -> Row:
    own = model.rows(run.tables["summary"]).iloc[0]
    threshold = own["reject_threshold"]
    cells = [TableCell(model.family), *(TableCell(percent(own[name])) for name in ("ece", "corruption_ece"))]
    cells.append(TableCell(percent(threshold, 0)))
    for measure in IMAGES:
        every = bins[bins["measure"] == measure]
        answered = every[every["above"] >= threshold - 1e-9]
        if total := answered["total"].sum():
            share = f"answers {percent(total / every['total'].sum(), 0)} of images"
            cells.append(TableCell(f"{percent(answered['correct'].sum() / total)} right", [share]))
        else:
            cells.append(TableCell(MISSING))
    return Row(cells, model is shown)


def _charts(family: str, bins: pd.DataFrame) -> list[Chart]:
    ideal = go.Scatter(
        x=[0, 100], y=[0, 100], mode="lines", line={"color": GREY, "width": 1}, hoverinfo="skip"
    )
    reliability, coverage = [ideal], []
    for measure, own in bins.groupby("measure"):
        look = {"name": NAMES[measure], "showlegend": True, **IMAGES[measure].trace()}
        sums = own[["total", "correct"]].assign(confidence=own["confidence"] * own["total"])
        wide = sums.groupby((own["above"] * ECE_BINS + 1e-9) // 1).sum()
        x, y = (100 * wide[column] / wide["total"] for column in ("confidence", "correct"))
        reliability.append(go.Scatter(x=x, y=y, mode="lines+markers", **look))
        surest = sums[::-1].cumsum()
        x, y = 100 * surest["total"] / own["total"].sum(), 100 * surest["correct"] / surest["total"]
        coverage.append(go.Scatter(x=x, y=y, mode="lines", **look))
    hover = {"xaxis_hoverformat": ".1f", "yaxis_hoverformat": ".1f"}
    return [
        Chart(
            f"{family}: accuracy against confidence",
            "Below the grey line, the model is surer than it should be.",
            figure(reliability, "Confidence (%)", "Accuracy (%)", **hover),
        ),
        Chart(
            f"{family}: accuracy against the share answered",
            "The model answers only the images that it is surest of.",
            figure(coverage, "Images answered (%)", "Accuracy (%)", **hover),
        ),
    ]
