"""A detector's AP by overlap, size and class, and test images with their boxes. Empty for classifiers."""

from collections.abc import Iterator

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Block, Item, Paragraph, Picture, Row, Section, Table, TableCell
from raysearch.report.inputs import ReportData
from raysearch.report.sections.tables import model_cell
from raysearch.spec import BASELINE
from raysearch.units import percent

COLUMNS = {
    "test_accuracy": "mAP",
    "map50": "AP50",
    "map75": "AP75",
    "map_small": "Small",
    "map_medium": "Medium",
    "map_large": "Large",
}
CLASSES_SHOWN = 100
HARDLY_ANY = 0.1
"""A detector whose AP50 is below this finds hardly any object."""
KEY = (
    "A detection is right if its box overlaps an object of its class by enough, as intersection over union. "
    "A class's AP is the area under its curve of precision against recall. AP50 and AP75 ask for an overlap "
    "of 50% and of 75%, and mAP averages ten overlaps from 50% to 95%; all three are means over classes. "
    "Small objects are under 32 × 32 pixels of the original image, and large ones over 96 × 96."
)


def boxes(run: ReportData) -> Section:
    summary = _scored(run)
    if summary.empty:
        return Section("Boxes", [])
    rows = []
    for model in run.models:
        figures = model.rows(summary)[list(COLUMNS)].astype(float).mean(skipna=False)
        cells = [model_cell(run, model), *(TableCell(percent(own)) for own in figures)]
        rows.append(Row(cells, model is run.recommended))
    table = Table(["Model", *COLUMNS.values()], rows, "AP on the clean test images")
    blocks: list[Block] = [Paragraph(KEY, minor=True), table, *_by_class(run), *_pictures(run)]
    return Section("Boxes", blocks)


def finds_nothing(run: ReportData) -> Iterator[Item]:
    """Of the baseline and of the models that the run was given."""
    for family, own in _scored(run).groupby("family", sort=False):
        if (family == BASELINE or own["reference"].any()) and own["map50"].mean() < HARDLY_ANY:
            cause = (
                "train for longer" if family == BASELINE else "check its class order and `data.image_size`"
            )
            yield Item(
                f"{family} finds hardly any object: its AP50 is {percent(own['map50'].mean())}. "
                f"See whether the true boxes in report.html lie on their objects, and {cause}."
            )


def _scored(run: ReportData) -> pd.DataFrame:
    summary = run.tables["summary"]
    return summary[summary["map50"].notna()] if "map50" in summary else summary[:0]


def _by_class(run: ReportData) -> Iterator[Table]:
    classes = run.tables["classes"].query("total > 0")
    means = [model.rows(classes).groupby("class_name")["test_accuracy"].mean() for model in run.models]
    totals = classes.groupby("class_name", sort=False)["total"].max()
    rows = [
        Row(
            [
                TableCell(name, [wording.count(total, "object")]),
                *(TableCell(percent(own.get(name))) for own in means),
            ]
        )
        for name, total in totals[:CLASSES_SHOWN].items()
    ]
    which = f"the first {CLASSES_SHOWN} classes" if len(totals) > CLASSES_SHOWN else "each class"
    if rows and not run.spec.is_audit:  # An audit lists them among what hurts most.
        yield Table(["Class", *(model.family for model in run.models)], rows, f"AP of {which}")


def _pictures(run: ReportData) -> Iterator[Picture]:
    for model in run.models:
        for row in model.rows(run.tables["box_samples"])[:1].itertuples():
            yield Picture(
                f"{model.family}: test images with their true boxes and, below, as many of its surest",
                row.png,
            )
