"""The report of a run, as HTML, Markdown and LaTeX."""

from collections.abc import Mapping, Sequence

import pandas as pd

from raysearch.report.inputs import ReportData
from raysearch.report.latex import to_latex
from raysearch.report.markdown import to_markdown
from raysearch.report.measures import measure
from raysearch.report.outline import outline
from raysearch.report.webpage import to_html
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest

__all__ = ["render"]


def render(
    spec: Spec,
    manifest: Manifest,
    tables: Mapping[str, pd.DataFrame],
    unfinished: Sequence[str] = (),
    *,
    chances: pd.DataFrame | None = None,
) -> dict[str, str]:
    """The text of each report file, by its path in the run folder.

    Any table may be empty. `unfinished` holds a sentence for each kind of work that is still missing.
    `chances` spares a second bootstrap if the caller has made one for these tables.
    """
    run = ReportData(spec, manifest, tables, unfinished, chances)
    measures = measure(run)
    document = outline(run, measures)
    return {
        "report.html": to_html(document),
        "report.md": to_markdown(document),
        "results/summary.tex": to_latex(run, measures),
    }
