"""What fails: which classes under which corruptions, what they are taken for, and on which images."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Block, Gallery, Picture, Row, Section, Table, TableCell
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.units import percent

TITLE = "What fails"
CLASSES_SHOWN, CONFUSIONS_SHOWN = 10, 5
CLEAN = "Clean"


def failures(run: ReportData, models: list[ComparedModel]) -> Section:
    parts = (_by_class, _by_severity, _confusions, _pictures)
    blocks: list[Block] = [block for model in models for part in parts for block in part(run, model)]
    return Section(TITLE, blocks)


def _class_accuracies(run: ReportData, model: ComparedModel) -> pd.DataFrame:
    """Conditions × classes, as means over seeds."""
    classes = model.rows(run.tables["classes"]).query("total > 0").groupby("class_name", sort=False)
    table = classes[["test_accuracy", "test_gaussian_accuracy"]].mean().T.set_axis([CLEAN, "Gaussian noise"])
    cells = model.rows(run.table("class_corruptions"))
    if cells.empty:
        return table
    means = cells.pivot_table("accuracy", "corruption", "class_name")
    return pd.concat([table, means.loc[means.mean(axis=1).sort_values(kind="stable").index]])


def weakest(run: ReportData, model: ComparedModel) -> str:
    """A sentence on the class that loses most to one corruption."""
    table = _class_accuracies(run, model)
    if len(table) <= 2 or not (losses := (table.loc[CLEAN] - table[2:]).stack()).max() > 0:
        return ""
    corruption, name = losses.idxmax()
    clean, corrupted = percent(table.loc[CLEAN, name], 0), percent(table.loc[corruption, name], 0)
    return f"Weak spot: under {corruption}, class {name} falls from {clean} to {corrupted}."


def _row(name: str, accuracies: Iterable[float], mark: str = "") -> Row:
    cells = (TableCell(percent(own), shade=1 - own if pd.notna(own) else 0) for own in accuracies)
    return Row([TableCell(name, warning=mark), *cells])


def _by_class(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    if (table := _class_accuracies(run, model)).empty:
        return
    worst = table[table.mean().sort_values(kind="stable").index[:CLASSES_SHOWN]]
    rows = [_row(name, own, run.corruption_mark(name, model)) for name, own in worst.iterrows()]
    which = f"its {CLASSES_SHOWN} weakest classes" if table.shape[1] > CLASSES_SHOWN else "each class"
    totals = model.rows(run.tables["classes"]).groupby("class_name")["total"].max()
    header = [f"{name} ({wording.count(totals[name], run.spec.task_spec.counted)})" for name in worst]
    yield Table(["Images", *header], rows, f"{model.family}: {run.noun} on {which}, the worst first")


def _by_severity(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    if (cells := model.rows(run.tables["corruptions"])).empty:
        return
    table = cells.pivot_table("accuracy", "corruption", "severity").add_prefix("Severity ")
    table.insert(0, "Mean", table.mean(axis=1))
    rows = [
        _row(name, own, run.corruption_mark(name, model))
        for name, own in table.sort_values("Mean", kind="stable").iterrows()
    ]
    yield Table(["Corruption", *table.columns], rows, f"{model.family}: {run.noun} at each severity")


def _confusions(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    table, rows = run.table("confusions"), []
    for measure, own in table[table["trial_id"].isin(model.evaluated[:1])].groupby("measure"):
        images = CLEAN if measure == "clean" else "Corrupted"
        for each in own.nlargest(CONFUSIONS_SHOWN, "count").to_dict("records"):
            texts = (each["class_name"], each["predicted"], images, f"{each['count']:,}")
            rows.append(Row([TableCell(text) for text in texts]))
    if rows:
        yield Table(["Class", "Taken for", "Images", "Times"], rows, f"{model.family}: commonest confusions")


def _pictures(run: ReportData, model: ComparedModel) -> Iterator[Gallery]:
    table = model.rows(run.table("damage"))
    damaged = [
        Picture(f"{row.corruption}, severity {row.severity}. {_caption(row)}", row.png)
        for row in table.itertuples()
    ]
    if damaged:
        width = 16 if table["predicted"].notna().any() else 30  # Boxes need more room.
        yield Gallery(f"{model.family}: clean on the left, damaged on the right", damaged, width)
    if worst := [Picture(_caption(row), row.png) for row in model.rows(run.table("mistakes")).itertuples()]:
        yield Gallery(f"{model.family}: its worst mistakes on clean images, or wrong labels", worst)


def _caption(row: Any) -> str:
    image = PurePath(row.path).name if pd.notna(row.path) else f"test image {row.image}"
    if pd.isna(row.predicted):
        return f"Its surest boxes on {image}"
    return f"{row.class_name} taken for {row.predicted} ({percent(row.probability, 0)} sure), {image}"
