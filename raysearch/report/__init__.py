"""The report of a run, as HTML, Markdown and LaTeX, and its verdict as plain text and JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from raysearch.evaluation.answer_tables import TABLES
from raysearch.evaluation.plan import KINDS
from raysearch.report.audit_decision import decide_audit
from raysearch.report.decision import Decision
from raysearch.report.formats.latex import to_latex
from raysearch.report.formats.markdown import to_lines, to_markdown
from raysearch.report.formats.paper import corruptions_table, seeds_table
from raysearch.report.formats.webpage import to_html
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measures, measure
from raysearch.report.outline import outline
from raysearch.report.search_decision import decide_search
from raysearch.report.verdict import as_json
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest

__all__ = ["VERDICT_FILE", "WriteUp", "verdict_of", "write_up"]

VERDICT_FILE = "results/verdict.json"


@dataclass(frozen=True)
class WriteUp:
    """A run's report in every format."""

    files: dict[str, str]
    """The text of each report file, by its path in the run folder."""
    verdict: list[str]
    """For a terminal: the headline comes first."""


def write_up(
    spec: Spec,
    manifest: Manifest,
    tables: Mapping[str, pd.DataFrame],
    unfinished: Sequence[str] = (),
    *,
    chances: pd.DataFrame | None = None,
    location: str = "RUN",
) -> WriteUp:
    """Make a run's report from its tables. Nothing is written to disk.

    Args:
        spec: The run's spec.
        manifest: The run's manifest.
        tables: Every table of the run, by name. Any may be empty.
        unfinished: A sentence for each kind of work that is still missing.
        chances: The result of `bootstrap_configurations` for these tables, which spares a second bootstrap.
        location: The run folder, as suggested commands should name it.

    Returns:
        The text of each report file, and the verdict as lines for a terminal.

    Example:
        >>> page = write_up(spec, manifest, tables).files["report.html"]
    """
    run = ReportData(spec, manifest, _with_every_table(tables), unfinished, chances, location)
    measures = measure(run)
    decision = decide(run, measures)
    document = outline(run, measures, decision)
    files = {
        "report.html": to_html(document),
        "report.md": to_markdown(document),
        "results/summary.tex": to_latex(run, measures, decision.model),
        "results/seeds.tex": seeds_table(run, measures, decision.model),
        "results/corruptions.tex": corruptions_table(run, decision.model),
        VERDICT_FILE: json.dumps(as_json(run, measures, decision), indent=2),
    }
    return WriteUp(files, to_lines(document.verdict))


def verdict_of(spec: Spec, manifest: Manifest, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """What `VERDICT_FILE` holds, without the cost of the rest of the report."""
    measures = measure(run := ReportData(spec, manifest, _with_every_table(tables), ()))
    return as_json(run, measures, decide(run, measures))


def decide(run: ReportData, measures: Measures) -> Decision:
    return decide_audit(run, measures) if run.spec.is_audit else decide_search(run, measures)


def _with_every_table(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tables that an earlier version wrote lack the newer ones, which are then empty."""
    schemas = TABLES | {name: schema for kind in KINDS.values() for name, schema in kind.tables.items()}
    empty = {name: pd.DataFrame(columns=list(schema.columns)) for name, schema in schemas.items()}
    return empty | dict(tables)
