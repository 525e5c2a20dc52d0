"""The report of a run, as HTML, Markdown and LaTeX, and its verdict as plain text and JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from raysearch.evaluation.answer_tables import TABLES
from raysearch.evaluation.plan import KINDS
from raysearch.report.formats.latex import to_latex
from raysearch.report.formats.markdown import to_lines, to_markdown
from raysearch.report.formats.paper import corruptions_table, seeds_table
from raysearch.report.formats.verdict_json import as_json
from raysearch.report.formats.webpage import to_html
from raysearch.report.outline import outline_of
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
    outline = outline_of(spec)
    run = outline.data(spec, manifest, _with_every_table(tables), unfinished, chances, location)
    findings = outline.judge(run)
    document = outline.write(findings)
    files = {
        "report.html": to_html(document),
        "report.md": to_markdown(document),
        "results/summary.tex": to_latex(findings),
        "results/seeds.tex": seeds_table(findings),
        "results/corruptions.tex": corruptions_table(findings),
        VERDICT_FILE: json.dumps(as_json(findings), indent=2),
    }
    return WriteUp(files, to_lines(document.verdict))


def verdict_of(spec: Spec, manifest: Manifest, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """What `VERDICT_FILE` holds, without the cost of the rest of the report."""
    outline = outline_of(spec)
    run = outline.data(spec, manifest, _with_every_table(tables))
    return as_json(outline.judge(run))


def _with_every_table(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tables that an earlier version wrote lack the newer ones, which are then empty."""
    schemas = dict(TABLES)
    for kind in KINDS.values():
        schemas.update(kind.tables)
    empty = {name: pd.DataFrame(columns=list(schema.columns)) for name, schema in schemas.items()}
    return empty | dict(tables)
