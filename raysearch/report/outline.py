"""What the report says, in order."""

from raysearch.report import curves, wording
from raysearch.report.advice import advice
from raysearch.report.analyses import analysis_charts
from raysearch.report.caveats import caveats, provenance
from raysearch.report.chart import Chart
from raysearch.report.document import (
    Block,
    Bullets,
    Charts,
    Item,
    Picture,
    Report,
    Row,
    Section,
    Table,
    TableCell,
)
from raysearch.report.grids import grid_charts
from raysearch.report.inputs import ReportData
from raysearch.report.leaderboard import leaderboard
from raysearch.report.measures import Measures
from raysearch.report.tradeoff import slider
from raysearch.report.verdict import HEADLINE_ATTACKS, measure_table, verdict

ATTACKS_PER_TABLE = 6
SUMMARY_COLUMNS = {
    "test_accuracy": "Clean",
    "test_gaussian_accuracy": "Gaussian",
    "corruption_accuracy": "Corruptions",
    "corruption_accuracy_19": "All 19 corruptions",
    "mce": "mCE",
    "mce_without_noise": "mCE without noise",
    "mce_alexnet": "mCE against AlexNet",
    "balanced_images_accuracy": "Balanced images",
    "balanced_images_corruption_accuracy": "Balanced corruptions",
}


def outline(run: ReportData, measures: Measures) -> Report:
    trials = wording.count(run.tables["trials"]["trial_id"].nunique(), "trial")
    sections = [
        advice(run),
        _tradeoff(run),
        _robustness(run, measures),
        _why(run),
        _training(run),
        leaderboard(run),
        caveats(run),
        provenance(run),
    ]
    return Report(
        run.spec.name,
        f"{run.manifest.data.name} · {run.spec.model} · {trials}",
        verdict(run, measures),
        [section for section in sections if section.blocks],
    )


def _charts(*charts: Chart) -> list[Block]:
    return [Charts(charts)] if charts else []


def _tradeoff(run: ReportData) -> Section:
    control = slider(run)
    return Section("Accuracy against robustness", [control, *_charts(*grid_charts(run))] if control else [])


def _robustness(run: ReportData, measures: Measures) -> Section:
    blocks = _charts(
        *curves.noise_charts(run),
        *curves.severity_charts(run),
        *curves.corruption_charts(run),
        *curves.attack_charts(run),
    )
    if len(measures.attacks) > HEADLINE_ATTACKS:
        for start in range(0, len(measures.attacks), ATTACKS_PER_TABLE):
            columns = measures.attacks[start : start + ATTACKS_PER_TABLE]
            blocks.append(measure_table(run, columns, "Accuracy under attack"))
    return Section("The picks compared", blocks + _evaluated(run))


def _evaluated(run: ReportData) -> list[Block]:
    """The `summary` table averaged over seeds, which also holds models that were evaluated on request."""
    summary = run.tables["summary"]
    columns = [column for column in SUMMARY_COLUMNS if summary[column].notna().any()]
    rows = []
    for _, seeds in summary.groupby(["family", "config_id"], sort=False, dropna=False):
        first, means = next(seeds.itertuples()), seeds[columns].astype(float).mean(skipna=False)
        figures = [
            (wording.ratio if "mce" in column else wording.percent)(means[column]) for column in columns
        ]
        notes = [
            wording.label(first),
            "reference" if first.reference else "" if first.selected else "not picked",
        ]
        rows.append(Row([TableCell(first.family, list(filter(None, notes))), *map(TableCell, figures)]))
    header = ["Model", *(SUMMARY_COLUMNS[column] for column in columns)]
    return [Table(header, rows, "Every evaluated model, on the test set")] if columns else []


def _why(run: ReportData) -> Section:
    notes = run.tables["analysis_notes"].fillna({"family": "the data"})
    items = []
    for (analysis, note), rows in notes.groupby(["analysis", "note"], sort=False):
        families = wording.listing(rows["family"].unique())
        items.append(Item(f"{wording.capital(analysis.replace('_', ' '))} of {families}: {note}"))
    return Section("Why", _charts(*analysis_charts(run.tables)) + ([Bullets(items)] if items else []))


def _training(run: ReportData) -> Section:
    samples = run.tables["samples"].itertuples()
    pictures = [Picture(f"Training images under {wording.name(row)}", row.png) for row in samples]
    return Section("Training", [*_charts(*curves.training_charts(run)), *pictures])
