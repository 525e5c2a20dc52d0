"""What fails: which classes under which conditions, what they are taken for, and on which images."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import (
    LONGEST_WORD,
    WHAT_FAILS,
    Block,
    Gallery,
    Picture,
    Row,
    Section,
    Table,
    TableCell,
)
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.marks import corruption_mark
from raysearch.report.weak_spot import classes_under_corruptions
from raysearch.units import percent

CLASSES_SHOWN = 10
CONFUSIONS_SHOWN = 5
HEADER_LETTERS = 100
"""What fits across a printed page, beside the first column."""
CLEAN = "Clean"
IMAGES = {"shifted": "Shifted", "clean": CLEAN, "corruption": "Corrupted"}
"""By a confusion's measure."""


def failures_of_shown_model(findings: Findings) -> Section:
    """Of the model to ship or, if none is usable, of the best there is."""
    return _section(findings.run, [findings.shown] if findings.shown else [])


def failures_of_every_model(findings: Findings) -> Section:
    return _section(findings.run, findings.run.models)


def _section(run: ReportData, models: list[ComparedModel]) -> Section:
    """Of one trial of each model. The user's own shifted images come before generated damage."""
    blocks: list[Block] = []
    for model in models:
        if model.evaluated:
            blocks += _shifted_classes(run, model)
            blocks += _shifted_pictures(run, model)
            blocks += _by_class(run, model)
            blocks += _by_severity(run, model)
            blocks += _confusions(run, model)
            blocks += _pictures(run, model)
    return Section(WHAT_FAILS, blocks)


def _rows(run: ReportData, model: ComparedModel, name: str) -> pd.DataFrame:
    """A table's rows of the one trial that would ship."""
    table = model.rows(run.tables[name])
    return table[table["trial_id"] == model.evaluated[0]]


def _shaded(accuracy: float, note: str = "") -> TableCell:
    notes = [note] if note else []
    shade = 1 - accuracy if pd.notna(accuracy) else 0
    return TableCell(percent(accuracy), notes, shade=shade)


def _class_tables(header: list[str], rows: list[Row], title: str) -> Iterator[Table]:
    """With a column for each class. Long names go on in a further table, so that none is broken."""
    parts: list[list[int]] = [[]]
    letters = 0
    for column, text in enumerate(header[1:], start=1):
        width = 2 + min(max(map(len, text.split())), LONGEST_WORD)
        if letters + width > HEADER_LETTERS:
            parts.append([])
            letters = 0
        parts[-1].append(column)
        letters += width
    for part in parts:
        columns = [0, *part]
        yield Table(
            [header[column] for column in columns],
            [Row([row.cells[column] for column in columns]) for row in rows],
            title if part is parts[0] else f"{title}, continued",
        )


def _which(classes: int) -> str:
    return f"its {CLASSES_SHOWN} weakest classes" if classes > CLASSES_SHOWN else "each class"


def _shifted_classes(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    counted = run.spec.task_spec.counted
    clean = _rows(run, model, "classes").set_index("class_name")
    for name, classes in _rows(run, model, "shifted_classes").groupby("set", sort=False):
        rows = []
        for shifted in classes.nsmallest(CLASSES_SHOWN, "accuracy").itertuples():
            cells = [
                TableCell(shifted.class_name),
                _shaded(shifted.accuracy, wording.count(shifted.total, counted)),
            ]
            if shifted.class_name in clean.index:
                accuracy = clean.loc[shifted.class_name, "test_accuracy"]
                total = clean.loc[shifted.class_name, "total"]
                cells.append(_shaded(accuracy, wording.count(total, counted)))
            rows.append(Row(cells))
        title = f"{model.family} on {name}: {run.noun} on {_which(len(classes))}, the worst first"
        yield Table(["Class", str(name), "Clean test images"], rows, title)


def _shifted_pictures(run: ReportData, model: ComparedModel) -> Iterator[Gallery]:
    for name, rows in _rows(run, model, "shifted_mistakes").groupby("set", sort=False):
        if rows["predicted"].notna().any():
            pictures = [Picture(_caption(row, "shifted"), row.png) for row in rows.itertuples()]
            yield Gallery(f"{model.family} on {name}: its surest mistakes, or wrong labels", pictures)
        else:
            caption = "Above, the true boxes. Below, as many of the model's surest"
            pictures = [Picture(caption, png) for png in rows["png"]]
            yield Gallery(f"{model.family} on {name}", pictures, width=50)


def _class_accuracies(run: ReportData, model: ComparedModel) -> pd.DataFrame:
    """Conditions × classes."""
    classes = _rows(run, model, "classes").query("total > 0").set_index("class_name")
    table = classes[["test_accuracy", "test_gaussian_accuracy"]].T.set_axis([CLEAN, "Gaussian noise"])
    cells = _rows(run, model, "class_corruptions")
    if cells.empty:
        return table
    means = cells.pivot_table("accuracy", "corruption", "class_name")
    most_harmful_first = means.mean(axis=1).sort_values(kind="stable").index
    return pd.concat([table, means.loc[most_harmful_first]])


def _by_class(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    table = _class_accuracies(run, model)
    if table.empty:
        return
    weakest_first = table.mean().sort_values(kind="stable").index
    worst = table[weakest_first[:CLASSES_SHOWN]]
    totals = _rows(run, model, "classes").set_index("class_name")["total"]
    fewer_images = {
        (cell.corruption, cell.class_name): wording.count(cell.images, "image")
        for cell in classes_under_corruptions(run, model.evaluated[0])
        if cell.images < totals[cell.class_name]
    }
    rows = []
    for condition, accuracies in worst.iterrows():
        cells = [_shaded(accuracies[name], fewer_images.get((condition, name), "")) for name in worst]
        rows.append(Row([TableCell(condition, warning=corruption_mark(run, model, condition)), *cells]))
    header = [f"{name} ({wording.count(totals[name], run.spec.task_spec.counted)})" for name in worst]
    title = f"{model.family}: {run.noun} on {_which(table.shape[1])}, the worst first"
    yield from _class_tables(["Images", *header], rows, title)


def _by_severity(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    cells = _rows(run, model, "corruptions")
    if cells.empty:
        return
    table = cells.pivot_table("accuracy", "corruption", "severity").add_prefix("Severity ")
    table.insert(0, "Mean", table.mean(axis=1))
    rows = [
        Row([TableCell(name, warning=corruption_mark(run, model, name)), *map(_shaded, accuracies)])
        for name, accuracies in table.sort_values("Mean", kind="stable").iterrows()
    ]
    yield Table(["Corruption", *table.columns], rows, f"{model.family}: {run.noun} at each severity")


def _confusions(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    table = _rows(run, model, "confusions")
    rows = []
    for measure, images in IMAGES.items():
        commonest = table[table["measure"] == measure].sort_values("count", ascending=False, kind="stable")
        for confusion in commonest[:CONFUSIONS_SHOWN].to_dict("records"):
            texts = (confusion["class_name"], confusion["predicted"], images, f"{confusion['count']:,}")
            rows.append(Row([TableCell(text) for text in texts]))
    if rows:
        yield Table(["Class", "Taken for", "Images", "Times"], rows, f"{model.family}: commonest confusions")


def _pictures(run: ReportData, model: ComparedModel) -> Iterator[Gallery]:
    table = _rows(run, model, "damage")
    damaged = [
        Picture(f"{row.corruption}, severity {row.severity}. {_caption(row)}", row.png)
        for row in table.itertuples()
    ]
    if damaged:
        width = 16 if table["predicted"].notna().any() else 30  # Boxes need more room.
        yield Gallery(f"{model.family}: clean on the left, damaged on the right", damaged, width)
    worst = [Picture(_caption(row), row.png) for row in _rows(run, model, "mistakes").itertuples()]
    if worst:
        yield Gallery(f"{model.family}: its worst mistakes on clean images, or wrong labels", worst)


def _caption(row: Any, split: str = "test") -> str:
    image = PurePath(row.path).name if pd.notna(row.path) else f"{split} image {row.image}"
    if pd.isna(row.predicted):
        return f"Its surest boxes on {image}"
    return f"{row.class_name} taken for {row.predicted} ({percent(row.probability, 0)} sure), {image}"
