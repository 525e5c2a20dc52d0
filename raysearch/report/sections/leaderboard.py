"""Every configuration, and why it won or lost."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Block, Paragraph, Row, Section, Table, TableCell
from raysearch.report.inputs import ReportData
from raysearch.report.sections.advice import FAILURES, FIRST_FAILURE, first_failure
from raysearch.selection.estimates import Interval
from raysearch.spec.metrics import METRICS
from raysearch.spec.search import Confirm
from raysearch.units import percent

ROWS = 1000
"""The most configurations listed per family. `results/configurations.parquet` has them all."""
ORDER = (
    "picked",
    "tied",
    "less_robust",
    "below_minimum",
    "no_baseline",
    "ineligible",
    "pruned",
    "diverged",
    "failed",
)
ALSO_SHOWN = ("corruptions", "shifted")
"""Metrics that have a column whenever they were scored."""


def leaderboard(run: ReportData) -> Section:
    trials = run.tables["trials"].dropna(subset="error")
    errors = {str(config_id): list(rows["error"].unique()) for config_id, rows in trials.groupby("config_id")}
    intro = f"Scores on the {run.spec.selection.split} images, averaged over seeds, with 95% intervals."
    intro += f" {run.metric_meaning}{run.metric_warning} The last two columns are shares of the resamples:"
    intro += " those in which a configuration reaches Z, and those in which it is its family's pick."
    blocks: list[Block] = [_table(run, family, table, errors) for family, table in run.families.items()]
    listed = run.tables["configurations"]
    too_slow = [
        Row([TableCell(wording.name(row)), TableCell(_over_budget(run, row))])
        for row in listed[listed["outcome"] == "too_slow"][:ROWS].itertuples()
    ]
    blocks[:0] = [Table(["Configuration", "Why"], too_slow, "Ruled out by latency")] if too_slow else []
    return Section(FAILURES, [Paragraph(intro, minor=True), *blocks] if blocks else [])


def _table(run: ReportData, family: str, table: pd.DataFrame, errors: dict[str, list[str]]) -> Table:
    below = table["outcome"] == "below_minimum"
    table = table.assign(
        tier=table["outcome"].map(ORDER.index),
        merit=table[run.ranked_by].mask(below, table["clean_accuracy"]),
    )
    table = table.sort_values(["tier", "merit"], ascending=[True, False])
    failed = first_failure(run)
    linked = failed.config_id if failed and failed.family == family else None
    ranked = [row for at, row in enumerate(table.itertuples()) if at < ROWS or row.config_id == linked]
    also = [
        metric
        for metric in map(METRICS.__getitem__, ALSO_SHOWN)
        if metric.column != run.ranked_by and metric.column in table and table[metric.column].notna().any()
    ]
    rows = []
    for row in ranked:
        cells = [
            TableCell(wording.label(row) or family, [f"{row.seeds} seeds"] if row.seeds > 1 else []),
            TableCell(_reason(run, row, ranked[0]), errors.get(row.config_id, [])),
        ]
        if row.outcome not in ("failed", "diverged"):  # These have no scores, and their cause takes the room.
            cells += [
                _score(row, "clean_accuracy", percent),
                _score(row, run.ranked_by, run.score),
                *(_score(row, metric.column, percent) for metric in also),
                TableCell(wording.share_of_draws(row.meets_minimum_probability)),
                TableCell(wording.share_of_draws(row.win_probability)),
            ]
        is_chosen = row.outcome == "picked" and run.reaches_z(family) and run.recommended is not None
        rows.append(Row(cells, is_chosen, FIRST_FAILURE if row.config_id == linked else ""))
    titles = [run.metric, *(run.spec.task_spec.named(metric.title) for metric in also)]
    scores = [f"Clean {run.noun}", *map(wording.capital, titles), "Reaches Z in", "Picked in"]
    shown = f"the best {ROWS:,} of " if len(table) > ROWS else ""
    title = f"{family}: {shown}{wording.count(len(table), 'configuration')}"
    return Table(["Configuration", "Outcome", *scores], rows, title)


def _over_budget(run: ReportData, row: Any) -> str:
    budget = run.spec.selection.max_latency
    is_over = budget and row.latency_ms > budget
    return f"Takes {row.latency_ms:.3g} ms an image, over the budget of {budget:g} ms" if is_over else ""


def _score(row: Any, column: str, write: Callable[[float], str]) -> TableCell:
    score = Interval(*(getattr(row, column + end) for end in ("", "_low", "_high")))
    return TableCell(write(score.value), list(filter(None, [wording.span(score, write)])))


def _reason(run: ReportData, row: Any, pick: Any) -> str:
    match row.outcome:
        case "picked":
            short = wording.gap(run.minimum - row.clean_accuracy)
            return "Picked" if run.reaches_z(row.family) else f"The most accurate, {short} below Z"
        case "below_minimum":
            return f"Below Z by {wording.gap(run.minimum - row.clean_accuracy)}"
        case "less_robust":
            return f"Less robust by {wording.gap(getattr(pick, run.ranked_by) - getattr(row, run.ranked_by))}"
        case "tied":
            return "As robust as the pick, and lost the tie-break"
        case "no_baseline":
            return "Not ranked: Z needs a completed baseline"
        case "ineligible" if _over_budget(run, row):
            return _over_budget(run, row)
        case "ineligible" if run.spec.spaces[row.family].base:
            return "Built on a former pick of its base, or lacks some seeds"
        case "ineligible":
            return (
                "Not confirmed with more seeds"
                if isinstance(run.spec.search.confirm, Confirm)
                else "Lacks some of its seeds"
            )
        case "pruned":
            return "Stopped early"
    return wording.capital(row.outcome)
