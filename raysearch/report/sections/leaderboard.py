"""Every configuration, and why it won or lost."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.advice.failed_trials import FIRST_FAILURE, first_failure
from raysearch.report.document import Paragraph, Row, Section, Table, TableCell
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.selection.estimates import interval_of
from raysearch.spec.metrics import METRICS, Metric
from raysearch.spec.search import Confirm
from raysearch.units import percent

TITLE = "All trials"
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


def leaderboard(findings: Findings) -> Section:
    run = findings.run
    tables = _too_slow_tables(run)
    failed = run.tables["trials"].dropna(subset="error")
    errors = {str(config_id): list(rows["error"].unique()) for config_id, rows in failed.groupby("config_id")}
    tables += [_family_table(run, family, errors) for family in run.families]
    if not tables:
        return Section(TITLE, [])
    key = (
        f"Scores on the {run.spec.selection.split} images, averaged over seeds, with 95% intervals. "
        f"{run.metric.meaning}{run.metric.warning} The last two columns are shares of the resamples: "
        "those in which a configuration reaches Z, and those in which it is its family's pick."
    )
    return Section(TITLE, [Paragraph(key, minor=True), *tables])


def _too_slow_tables(run: ReportData) -> list[Table]:
    listed = run.tables["configurations"]
    too_slow = listed[listed["outcome"] == "too_slow"].head(ROWS)
    if too_slow.empty:
        return []
    rows = [
        Row([TableCell(wording.name(row)), TableCell(_over_budget(run, row))])
        for row in too_slow.itertuples()
    ]
    return [Table(["Configuration", "Why"], rows, "Ruled out by latency")]


def _family_table(run: ReportData, family: str, errors: dict[str, list[str]]) -> Table:
    """`errors` has the causes of each configuration's failed trials, by `config_id`."""
    table = _best_first(run, run.families[family])
    failed = first_failure(run)
    linked_id = failed.config_id if failed and failed.family == family else None
    listed = [row for rank, row in enumerate(table.itertuples()) if rank < ROWS or row.config_id == linked_id]
    other_metrics = _other_metrics(run, table)
    has_usable_pick = run.reaches_z(family) and run.recommended is not None

    rows = []
    for row in listed:
        cells = [
            TableCell(wording.label(row) or family, [f"{row.seeds} seeds"] if row.seeds > 1 else []),
            TableCell(_outcome(run, row, pick=listed[0]), errors.get(row.config_id, [])),
        ]
        if row.outcome not in ("failed", "diverged"):  # These have no scores, and their cause takes the room.
            cells += [
                _score(row, "clean_accuracy", percent),
                _score(row, run.metric.column, run.metric.write),
                *(_score(row, metric.column, percent) for metric in other_metrics),
                TableCell(wording.share_of_draws(row.meets_minimum_probability)),
                TableCell(wording.share_of_draws(row.win_probability)),
            ]
        anchor = FIRST_FAILURE if row.config_id == linked_id else ""
        rows.append(Row(cells, chosen=row.outcome == "picked" and has_usable_pick, anchor=anchor))

    titles = [run.metric.title, *(run.spec.task_spec.named(metric.title) for metric in other_metrics)]
    scores = [f"Clean {run.noun}", *map(wording.capital, titles), "Reaches Z in", "Picked in"]
    amount = wording.count(len(table), "configuration")
    if len(table) > ROWS:
        amount = f"the best {ROWS:,} of {amount}"
    return Table(["Configuration", "Outcome", *scores], rows, f"{family}: {amount}")


def _best_first(run: ReportData, table: pd.DataFrame) -> pd.DataFrame:
    """By outcome, and then by robustness. Those below Z go by clean accuracy."""
    is_below = table["outcome"] == "below_minimum"
    table = table.assign(
        tier=table["outcome"].map(ORDER.index),
        merit=table[run.metric.column].mask(is_below, table["clean_accuracy"]),
    )
    return table.sort_values(["tier", "merit"], ascending=[True, False])


def _other_metrics(run: ReportData, table: pd.DataFrame) -> list[Metric]:
    metrics = [METRICS[name] for name in ALSO_SHOWN if name != run.spec.selection.metric]
    return [metric for metric in metrics if metric.column in table and table[metric.column].notna().any()]


def _over_budget(run: ReportData, row: Any) -> str:
    budget = run.spec.selection.max_latency
    if budget and row.latency_ms > budget:
        return f"Takes {wording.three_digits(row.latency_ms)} ms an image, over the budget of {budget:g} ms"
    return ""


def _score(row: Any, column: str, write: Callable[[float], str]) -> TableCell:
    score = interval_of(row, column)
    ends = wording.span(score, write)
    return TableCell(write(score.value), [ends] if ends else [])


def _outcome(run: ReportData, row: Any, pick: Any) -> str:
    match row.outcome:
        case "picked" if run.reaches_z(row.family):
            return "Picked"
        case "picked":
            return f"The most accurate, {wording.gap(run.minimum - row.clean_accuracy)} below Z"
        case "below_minimum":
            return f"Below Z by {wording.gap(run.minimum - row.clean_accuracy)}"
        case "less_robust":
            behind = getattr(pick, run.metric.column) - getattr(row, run.metric.column)
            return f"Less robust by {wording.gap(behind)}"
        case "tied":
            return "As robust as the pick, and lost the tie-break"
        case "no_baseline":
            return "Not ranked: Z needs a completed baseline"
        case "ineligible" if _over_budget(run, row):
            return _over_budget(run, row)
        case "ineligible" if run.spec.spaces[row.family].base:
            return "Built on a former pick of its base, or lacks some seeds"
        case "ineligible" if isinstance(run.spec.search.confirm, Confirm):
            return "Not confirmed with more seeds"
        case "ineligible":
            return "Lacks some of its seeds"
        case "pruned":
            return "Stopped early"
    return wording.capital(row.outcome)
