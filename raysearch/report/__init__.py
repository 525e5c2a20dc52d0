"""The report of a run, as HTML, Markdown and LaTeX, and its verdict as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from raysearch.report.formats.latex import to_latex
from raysearch.report.formats.markdown import to_lines, to_markdown
from raysearch.report.formats.webpage import to_html
from raysearch.report.inputs import ReportData
from raysearch.report.measures import measure
from raysearch.report.outline import outline
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest

__all__ = ["WriteUp", "write_up"]


@dataclass(frozen=True)
class WriteUp:
    """A run's report in every format."""

    files: dict[str, str]
    """The text of each report file, by its path in the run folder."""
    verdict: list[str]
    """For a terminal: the headline, then a line per paragraph. A command has an indented line of its own."""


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
    run = ReportData(spec, manifest, tables, unfinished, chances, location)
    measures = measure(run)
    document = outline(run, measures)
    files = {
        "report.html": to_html(document),
        "report.md": to_markdown(document),
        "results/summary.tex": to_latex(run, measures),
    }
    return WriteUp(files, to_lines(document.verdict))
