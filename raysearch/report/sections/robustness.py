"""Each model under noise, corruptions, attacks and shifted sets, in more detail than the main figures."""

from typing import NamedTuple

import pandas as pd

from raysearch.evaluation.corruption_error import WITHOUT_NOISE
from raysearch.report import wording
from raysearch.report.charts import curves
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import Block, Paragraph, Row, Section, Table, TableCell, chart_blocks
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.marks import model_mark
from raysearch.report.sections.tables import HEADLINE_ATTACKS, measure_table, model_cell
from raysearch.spec.corruptions import BENCHMARK, CORRUPTIONS
from raysearch.units import percent

TITLE = "Robustness"
COLUMNS_PER_TABLE = 6


class Column(NamedTuple):
    title: str
    corruptions: tuple[str, ...] = ()
    """Those that its figure covers."""


SUBSET = "corruption_accuracy_subset"
SUMMARY_COLUMNS = {
    "test_accuracy": Column("Clean"),
    "test_gaussian_accuracy": Column("Gaussian"),
    "shifted_accuracy": Column("Shifted"),
    "corruption_accuracy": Column("Corruptions", BENCHMARK),
    "corruption_accuracy_19": Column("All 19 corruptions", CORRUPTIONS),
    SUBSET: Column("Chosen corruptions"),
    "rpc": Column("rPC", BENCHMARK),
    "mce": Column("mCE", BENCHMARK),
    "mce_without_noise": Column("mCE without noise", WITHOUT_NOISE),
    "mce_alexnet": Column("mCE against AlexNet", BENCHMARK),
    "balanced_images_accuracy": Column("Balanced images"),
    "balanced_images_corruption_accuracy": Column("Balanced corruptions", BENCHMARK),
}
MEANINGS = {
    "rpc": "rPC is mPC, the column Corruptions, over clean mAP. It also rises when clean mAP falls.",
    SUBSET: "The chosen corruptions are those of final.corruptions.",
    "mce_without_noise": "mCE without noise leaves out the three noise corruptions.",
    "mce_alexnet": "mCE against AlexNet divides by AlexNet's published errors.",
    "balanced_images_accuracy": "Balanced images have had their spectrum flattened by BaSS.",
}


def audit_robustness(findings: Findings) -> Section:
    return Section(TITLE, _compared_models(findings))


def search_robustness(findings: Findings) -> Section:
    return Section(TITLE, [*_compared_models(findings), *_every_evaluated_model(findings.run)])


def _compared_models(findings: Findings) -> list[Block]:
    run = findings.run
    blocks = chart_blocks(
        *curves.noise_charts(run),
        *curves.severity_charts(run),
        *curves.corruption_charts(run),
        *curves.attack_charts(run),
    )
    attacks = findings.measures.attacks
    if len(attacks) > HEADLINE_ATTACKS:
        for start in range(0, len(attacks), COLUMNS_PER_TABLE):
            columns = attacks[start : start + COLUMNS_PER_TABLE]
            blocks.append(measure_table(run, columns, "Accuracy under attack"))
    shifted = run.tables["shifted"]
    sets = list(shifted[shifted["split"] == "test"].groupby("set", sort=False))
    for start in range(0, len(sets), COLUMNS_PER_TABLE):
        blocks.append(_shifted_table(run, dict(sets[start : start + COLUMNS_PER_TABLE])))
    return blocks


def _shifted_table(run: ReportData, sets: dict[str, pd.DataFrame]) -> Table:
    """`sets` has each one's rows of `shifted`, by its name."""
    header = [f"{name} ({wording.count(scores['total'].max(), 'image')})" for name, scores in sets.items()]
    rows = []
    for model in run.models:
        cells = [TableCell(percent(model.rows(scores)["accuracy"].mean())) for scores in sets.values()]
        rows.append(Row([model_cell(run, model), *cells]))
    title = f"{wording.capital(run.noun)} on each shifted set, over all its test images"
    return Table(["Model", *header], rows, title)


def _every_evaluated_model(run: ReportData) -> list[Block]:
    """The `summary` table averaged over seeds, which also holds models that were evaluated on request."""
    columns = _scored_columns(run)
    if not columns:
        return []
    models = run.tables["summary"].groupby(["family", "config_id"], sort=False, dropna=False)
    rows = [_evaluated_row(run, seeds, columns) for _, seeds in models]
    header = ["Model", *(column.title for column in columns.values())]
    blocks: list[Block] = [Table(header, rows, "Every evaluated model, on the test set")]
    if meanings := " ".join(text for name, text in MEANINGS.items() if name in columns):
        blocks.append(Paragraph(meanings, minor=True))
    return blocks


def _scored_columns(run: ReportData) -> dict[str, Column]:
    summary = run.tables["summary"]
    columns = {
        name: column for name, column in SUMMARY_COLUMNS.items() if name in summary and summary[name].count()
    }
    if SUBSET not in columns:
        return columns
    chosen = run.spec.final.corruptions.names if run.spec.final.corruptions else ()
    if any(column.corruptions == chosen for column in columns.values()):  # That one has the same figures.
        del columns[SUBSET]
    else:
        columns[SUBSET] = Column(columns[SUBSET].title, chosen)
    return columns


def _evaluated_row(run: ReportData, seeds: pd.DataFrame, columns: dict[str, Column]) -> Row:
    first = next(seeds.itertuples())
    notes = []
    if label := wording.label(first):
        notes.append(label)
    if first.reference:
        notes.append("reference")
    elif not first.selected:
        notes.append("not picked")
    cells = [TableCell(first.family, notes)]

    model = ComparedModel(first.family, label, list(seeds["trial_id"]), evaluated=[])
    means = seeds[list(columns)].astype(float).mean(skipna=False)
    for name, column in columns.items():
        text = wording.ratio(means[name]) if "mce" in name else percent(means[name])
        cells.append(TableCell(text, warning=model_mark(run, model, column.corruptions)))
    return Row(cells)
