"""What robustness costs in clean accuracy, and how it varies over each family's settings."""

from raysearch.report.charts.grids import grid_charts
from raysearch.report.charts.tradeoff import slider
from raysearch.report.document import Section, chart_blocks
from raysearch.report.findings import Findings

TITLE = "Trade-offs"


def tradeoffs(findings: Findings) -> Section:
    control = slider(findings.run)
    if control is None:
        return Section(TITLE, [])
    return Section(TITLE, [control, *chart_blocks(*grid_charts(findings.run))])
