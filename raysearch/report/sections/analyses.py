"""The report's "Why" part: each frequency analysis, with what it takes to read it."""

from collections.abc import Iterator

import pandas as pd

from raysearch.report import wording
from raysearch.report.charts import Chart, analyses, styles
from raysearch.report.charts.analyses import Models
from raysearch.report.document import Block, Bullets, Charts, Item, Paragraph, Section
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.spec import BASELINE

TERMS = (
    "An image is a sum of waves. A wave's frequency is in cycles per image: low ones carry coarse shapes, "
    "and high ones fine detail. A ring holds the waves of one frequency, its radius, in every direction."
)
CAPTIONS = {
    "heat_map": (
        "Fourier heat maps",
        "Each cell adds one wave to the images, coarse in the middle and fine at the edges. The brighter it "
        "is, the higher the model's error (left), or the more its first layer's output changes "
        "(right). All models share the scales.",
    ),
    "band_accuracy": (
        "Accuracy on low and high frequencies",
        "A model whose low-pass curve rises early needs little fine detail, "
        "and one whose high-pass curve falls late can still use it.",
    ),
    "filters": (
        "First-layer filters",
        "The strongest filters come first and grey is a weight of zero; "
        "smooth ones pass low frequencies, and chequered ones high frequencies.",
    ),
    "spectrum": (
        "The data’s spectrum",
        "This is of the images, not of a model. The steeper the fitted line (α), the more of the power lies "
        "in the lowest rings, and the rings up to the Pareto radius hold 80% of it. Entropy, summed over the "
        "rings, measures how evenly they share the power. BaSS is the augmentation that evens it out.",
    ),
    "gradient_spectrum": (
        "Gradient spectrum",
        "Each image's waves are ranked by how strongly they move the loss. A curve shows at which radius the "
        "wave of that rank lies, over the images. A peak on the left under “Strongest” means that the model "
        "is most sensitive to low frequencies.",
    ),
    "landscape": (
        "Loss landscapes",
        "The trained weights are in the middle of each map, and move along two random directions; at 1, each "
        "filter has moved by its own length. The wider the dark basin, the less the loss on that part of the "
        "images depends on the exact weights. All models share the scale.",
    ),
}


def why(findings: Findings) -> Section:
    blocks: list[Block] = [*analysis_charts(findings.run)]
    if notes := _notes(findings.run):
        blocks.append(Bullets(notes))
    return Section("Why", blocks)


def _notes(run: ReportData) -> list[Item]:
    """Why an analysis has no chart, or what limits it."""
    notes = run.tables["analysis_notes"].fillna({"family": "the data"})
    items = []
    for (analysis, note), rows in notes.groupby(["analysis", "note"], sort=False):
        title = wording.capital(analysis.replace("_", " "))
        items.append(Item(f"{title} of {wording.listing(rows['family'].unique())}: {note}"))
    return items


def analysis_charts(run: ReportData) -> list[Paragraph | Charts]:
    groups = [
        Charts(list(_draw(run, name)), title, caption)
        for name, (title, caption) in CAPTIONS.items()
        if len(run.tables.get(name, ()))
    ]
    if not groups:
        return []
    used = "Each analysis is of one trained model per pick, at the seed that is named."
    if settings := run.manifest.analyses or run.spec.final.analyses:
        images = min(settings.images, run.manifest.data.sizes["test"])
        used += f" Those that need images used the first {images:,} of the test set."
    return [Paragraph(f"{TERMS} {used}", minor=True), *groups]


def _draw(run: ReportData, name: str) -> Iterator[Chart]:
    table = run.tables[name]
    if name == "spectrum":
        return analyses.spectrum(table, run.tables["spectrum_fit"])
    models = _models(run, table)
    curves = {
        "band_accuracy": analyses.band_accuracy,
        "gradient_spectrum": analyses.gradient_spectrum,
    }
    if name in curves:
        return curves[name](models, styles(table["family"]) | run.styles)
    maps = {
        "heat_map": analyses.heat_maps,
        "filters": analyses.filters,
        "landscape": analyses.landscapes,
    }
    return maps[name](models)


def _models(run: ReportData, table: pd.DataFrame) -> Models:
    """Each model's rows under its family, settings and seed, the baseline first."""
    known = {(row.family, row.trial_id): row for row in run.tables["summary"].itertuples()}
    models: dict[str, pd.DataFrame] = {}
    groups = table.groupby(["family", "trial_id"], sort=False)
    for (family, trial_id), rows in sorted(groups, key=_is_not_baseline):
        row = known.get((family, trial_id))
        name = wording.name(row) if row else family
        if row and pd.notna(row.seed):
            name += f", seed {row.seed:.0f}"
        if name in models:
            name += f", {trial_id}"
        models[name] = rows
    return models


def _is_not_baseline(group: tuple[tuple[str, str], pd.DataFrame]) -> bool:
    (family, _), _ = group
    return family != BASELINE
