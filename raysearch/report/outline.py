"""What the report says, in order."""

from raysearch.report import wording
from raysearch.report.charts import Chart, curves
from raysearch.report.charts.grids import grid_charts
from raysearch.report.charts.tradeoff import latency_charts, slider
from raysearch.report.decision import Decision
from raysearch.report.document import Block, Bullets, Charts, Item, Picture, Report, Section
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measures
from raysearch.report.sections.advice import advice
from raysearch.report.sections.analyses import analysis_charts
from raysearch.report.sections.boxes import boxes
from raysearch.report.sections.caveats import caveats, provenance
from raysearch.report.sections.choice import figures
from raysearch.report.sections.confidence import confidence
from raysearch.report.sections.failures import failures
from raysearch.report.sections.leaderboard import leaderboard
from raysearch.report.sections.tables import (
    COLUMNS_PER_TABLE,
    HEADLINE_ATTACKS,
    evaluated_table,
    measure_table,
    shifted_tables,
)
from raysearch.report.verdict import verdict


def outline(run: ReportData, measures: Measures, decision: Decision) -> Report:
    """The whole report as blocks, ready for any format."""
    shown = decision.model or decision.compared
    if run.spec.is_audit:
        about, examined = f"an audit of {wording.count(len(run.spec.references), 'model')}", run.models
    else:
        trials = wording.count(run.tables["trials"]["trial_id"].nunique(), "trial")
        about, examined = f"{run.spec.model_names} · {trials}", [shown] if shown else []
    sections = [
        advice(run, decision.model),
        figures(run, measures, decision),
        failures(run, examined),
        boxes(run),
        confidence(run, shown),
        _tradeoff(run),
        Section("Robustness", [*_robustness(run, measures), *evaluated_table(run)]),
        _why(run),
        _training(run),
        leaderboard(run),
        caveats(run),
        provenance(run),
    ]
    return Report(
        run.spec.name,
        f"{run.manifest.data.name} · {about}",
        verdict(run, measures, decision),
        [section for section in sections if section.blocks],
    )


def _charts(*charts: Chart) -> list[Block]:
    return [Charts(charts)] if charts else []


def _tradeoff(run: ReportData) -> Section:
    control = None if run.spec.is_audit else slider(run)
    return Section(
        "Trade-offs", [control, *_charts(*latency_charts(run), *grid_charts(run))] if control else []
    )


def _robustness(run: ReportData, measures: Measures) -> list[Block]:
    blocks = _charts(
        *curves.noise_charts(run),
        *curves.severity_charts(run),
        *curves.corruption_charts(run),
        *curves.attack_charts(run),
    )
    if len(measures.attacks) > HEADLINE_ATTACKS:
        for start in range(0, len(measures.attacks), COLUMNS_PER_TABLE):
            columns = measures.attacks[start : start + COLUMNS_PER_TABLE]
            blocks.append(measure_table(run, columns, "Accuracy under attack"))
    return [*blocks, *shifted_tables(run)]


def _why(run: ReportData) -> Section:
    notes = run.tables["analysis_notes"].fillna({"family": "the data"})
    items = []
    for (analysis, note), rows in notes.groupby(["analysis", "note"], sort=False):
        families = wording.listing(rows["family"].unique())
        items.append(Item(f"{wording.capital(analysis.replace('_', ' '))} of {families}: {note}"))
    return Section("Why", [*analysis_charts(run), *([Bullets(items)] if items else [])])


def _training(run: ReportData) -> Section:
    samples = run.tables["samples"].itertuples()
    pictures = [Picture(f"Training images under {wording.name(row)}", row.png) for row in samples]
    return Section("Training", [*_charts(*curves.training_charts(run)), *pictures])
