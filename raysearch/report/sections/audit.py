"""The parts of an audit's report: how robust each model is, and what hurts it most."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from raysearch.report import wording
from raysearch.report.document import (
    Block,
    Bullets,
    Gallery,
    Item,
    Paragraph,
    Picture,
    Row,
    Section,
    Table,
    TableCell,
)
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measures
from raysearch.report.sections.boxes import finds_nothing
from raysearch.report.sections.tables import HEADLINE_ATTACKS, measure_key, measure_table
from raysearch.selection.outcomes import read_classes, read_hits
from raysearch.units import percent

NAMED = 3
CLASSES_SHOWN = 20
NEAR_CHANCE = 0.25
"""A model is near chance if it has come less than this share of the way from guessing to no mistakes."""


def verdict(run: ReportData, measures: Measures) -> Section:
    unfinished = [Item(f"Unfinished: {sentence}") for sentence in run.unfinished]
    if "test_accuracy" not in measures.accuracy:
        return Section("No model has been scored yet", [Bullets(unfinished)])
    blocks: list[Block] = [
        Paragraph(" ".join(_findings(run, measures, position)))
        for position, model in enumerate(run.models)
        if model.evaluated
    ]
    if items := [*_near_chance(run, measures), *finds_nothing(run), *unfinished]:
        blocks.append(Bullets(items))
    columns = [*measures.accuracy.values(), *measures.attacks[:HEADLINE_ATTACKS]]
    key = Paragraph(" ".join(measure_key(run, measures, columns)), minor=True)
    return Section(_headline(run, measures), [*blocks, measure_table(run, columns), key])


def _headline(run: ReportData, measures: Measures) -> str:
    clean = measures.accuracy["test_accuracy"]
    robust = measures.accuracy.get("corruption_accuracy") or measures.accuracy["test_gaussian_accuracy"]
    under = "Gaussian noise" if robust is measures.accuracy.get("test_gaussian_accuracy") else "corruptions"
    scored = [at for at in range(len(run.models)) if robust.known(at)]
    best = max(scored, key=lambda at: robust.estimates[at].own.value)
    first, second = (percent(each.estimates[best].own.value) for each in (clean, robust))
    if not run.spec.task_spec.counts_errors:
        first += f" {run.noun}"
    title = f"{run.models[best].family} scores {first} on clean images, and {second} under {under}"
    if len(scored) > 1:
        title += f": none of the {len(scored)} models scores higher there"
    return title


def _findings(run: ReportData, measures: Measures, position: int) -> Iterator[str]:
    model = run.models[position]
    figures = [
        f"{found.subject} {found.write(own.own.value)}" + wording.against(own.change, run.anchor_name)
        for found in measures.accuracy.values()
        if not found.is_error and found.known(position) and (own := found.estimates[position])
    ]
    yield f"{model.family} has {'; '.join(figures)}."
    if len(corruptions := _corruption_accuracies(run, model)) > NAMED:
        yield f"It does worst under {_named(corruptions)}."
    classes = _class_accuracies(run, model)
    for column in ("clean", "corrupted"):
        if column in classes:
            yield f"On {column} images its weakest class is {_named(classes[column].sort_values()[:1])}."


def _named(accuracies: pd.Series) -> str:
    return wording.listing(f"{name} ({percent(own)})" for name, own in accuracies.iloc[:NAMED].items())


def _near_chance(run: ReportData, measures: Measures) -> Iterator[Item]:
    if not run.spec.task_spec.counts_errors:
        return
    chance = 1 / len(run.manifest.data.classes)
    for model, clean in zip(run.models, measures.accuracy["test_accuracy"].estimates, strict=True):
        if clean.own.value < chance + NEAR_CHANCE * (1 - chance):
            yield Item(
                f"{model.family} is not far from guessing, which gives {percent(chance)}. Check its "
                "`mean` and `std`, `data.image_size`, and that its outputs are in the order of the data's "
                f"classes: {', '.join(run.manifest.data.classes[:NAMED])} and so on."
            )


def _corruption_accuracies(run: ReportData, model: ComparedModel) -> pd.Series:
    """The worst first."""
    errors = model.rows(run.tables["corruption_errors"]).set_index("corruption")["error"]
    return (1 - errors).sort_values(kind="stable")


def _class_accuracies(run: ReportData, model: ComparedModel) -> pd.DataFrame:
    """By name: each class's `total`, its `clean` and `noisy` accuracy, and `corrupted` if that is known."""
    table = model.rows(run.tables["classes"]).query("total > 0").set_index("class_name")
    table = table.rename(columns={"test_accuracy": "clean", "test_gaussian_accuracy": "noisy"})
    outcomes, facts = model.rows(run.tables["outcomes"]), run.manifest.corruptions
    hits = read_hits(outcomes[outcomes["measure"] == "corruption"], [model.evaluated])
    labels = read_classes(run.tables["labels"], "test")
    # Official files may not line up with the test images.
    if hits and len(table) and facts and facts.source == "generated" and run.spec.task_spec.counts_errors:
        shares = pd.Series(hits[0].counts[0] / hits[0].cells)
        names = np.array(run.manifest.data.classes)[labels[: len(shares)]]
        table["corrupted"] = shares.groupby(names).mean()
    return table.dropna(axis="columns", how="all")


def weaknesses(run: ReportData) -> Section:
    blocks: list[Block] = []
    for model in run.models:
        blocks += [*_corruption_table(run, model), *_class_table(run, model)]
    how = "The worst come first. Severity 1 is the mildest. A class of few images is measured only roughly."
    return Section("What hurts most", [Paragraph(how, minor=True), *blocks] if blocks else [])


def _corruption_table(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    if (means := _corruption_accuracies(run, model)).empty:
        return
    cells = model.rows(run.tables["corruptions"]).pivot(
        index="corruption", columns="severity", values="accuracy"
    )
    rows = [_row(name, mean, *cells.loc[name]) for name, mean in means.items()]
    header = ["Corruption", "Mean", *(f"Severity {severity}" for severity in cells.columns)]
    yield Table(header, rows, f"{model.family}: {run.noun} under each corruption")


def _class_table(run: ReportData, model: ComparedModel) -> Iterator[Table]:
    if (table := _class_accuracies(run, model)).empty:
        return
    titles = {"clean": "Clean", "noisy": "Under Gaussian noise", "corrupted": "Under corruptions"}
    columns = [column for column in titles if column in table]
    worst = table.sort_values("corrupted" if "corrupted" in table else "clean", kind="stable")[:CLASSES_SHOWN]
    rows = [
        _row(f"{name} ({wording.count(own['total'], run.spec.task_spec.counted)})", *own[columns])
        for name, own in worst.iterrows()
    ]
    which = f"its {len(worst)} weakest classes" if len(worst) < len(table) else "each class"
    yield Table(["Class", *map(titles.__getitem__, columns)], rows, f"{model.family}: {run.noun} on {which}")


def _row(name: str, *accuracies: float) -> Row:
    return Row([TableCell(name), *(TableCell(percent(own)) for own in accuracies)])


def worst_images(run: ReportData) -> Section:
    blocks: list[Block] = []
    for model in run.models:
        pictures = [
            Picture(
                f"{row.path if pd.notna(row.path) else f'Test image {row.image}'}: {row.class_name}, "
                f"taken for {row.predicted} ({percent(row.probability)})",
                row.png,
            )
            for row in model.rows(run.tables["mistakes"]).itertuples()
        ]
        blocks += [Gallery(f"{model.family}: its worst mistakes", pictures)] if pictures else []
    how = (
        "These are the clean images whose own class a model found least likely, with its answer and the "
        "probability that it gave that. Some may be wrongly labelled."
    )
    return Section("The worst images", [Paragraph(how, minor=True), *blocks] if blocks else [])
