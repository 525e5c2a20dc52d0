"""The picks' loss curves, and training images under their augmentations."""

from raysearch.report import wording
from raysearch.report.charts.curves import training_charts
from raysearch.report.document import Picture, Section, chart_blocks
from raysearch.report.findings import Findings


def training(findings: Findings) -> Section:
    run = findings.run
    blocks = chart_blocks(*training_charts(run))
    for sample in run.tables["samples"].itertuples():
        blocks.append(Picture(f"Training images under {wording.name(sample)}", sample.png))
    return Section("Training", blocks)
