"""A detector's AP by overlap and size, and test images with their boxes. Empty for classifiers."""

import pandas as pd

from raysearch.report.document import Gallery, Paragraph, Picture, Row, Section, Table, TableCell
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.sections.tables import model_cell
from raysearch.units import percent

COLUMNS = {
    "test_accuracy": "mAP",
    "map50": "AP50",
    "map75": "AP75",
    "map_small": "Small",
    "map_medium": "Medium",
    "map_large": "Large",
}
KEY = (
    "A detection is right if its box overlaps an object of its class by enough, as intersection over union. "
    "A class's AP is the area under its curve of precision against recall. AP50 and AP75 ask for an overlap "
    "of 50% and of 75%, and mAP averages ten overlaps from 50% to 95%; all three are means over classes. "
    "Small objects are under 32 × 32 pixels of the original image, and large ones over 96 × 96."
)


def boxes(findings: Findings) -> Section:
    run = findings.run
    summary = _scored(run)
    if summary.empty:
        return Section("Boxes", [])
    rows = []
    for model in run.models:
        figures = model.rows(summary)[list(COLUMNS)].astype(float).mean(skipna=False)
        cells = [model_cell(run, model), *(TableCell(percent(figure)) for figure in figures)]
        rows.append(Row(cells))
    table = Table(["Model", *COLUMNS.values()], rows, "AP on the clean test images")
    pictures = [
        Picture(model.family, row.png)
        for model in run.models
        for row in model.rows(run.tables["box_samples"]).head(1).itertuples()
    ]
    gallery = Gallery("Above, the true boxes. Below, as many of the model's surest", pictures, width=50)
    return Section("Boxes", [Paragraph(KEY, minor=True), table, gallery])


def _scored(run: ReportData) -> pd.DataFrame:
    summary = run.tables["summary"]
    if "map50" not in summary:
        return summary.head(0)
    return summary[summary["map50"].notna()]
