"""Tables of test figures without intervals: of every evaluated model, and on each shifted set."""

from collections.abc import Iterator

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Block, Paragraph, Row, Table, TableCell
from raysearch.report.inputs import ReportData
from raysearch.report.verdict_table import model_cell
from raysearch.spec.corruptions import BENCHMARK, CORRUPTIONS
from raysearch.statistics.corruption_error import WITHOUT_NOISE

COLUMNS_PER_TABLE = 6
SUMMARY_COLUMNS: dict[str, tuple[str, tuple[str, ...]]] = {
    "test_accuracy": ("Clean", ()),
    "test_gaussian_accuracy": ("Gaussian", ()),
    "shifted_accuracy": ("Shifted", ()),
    "corruption_accuracy": ("Corruptions", BENCHMARK),
    "corruption_accuracy_19": ("All 19 corruptions", CORRUPTIONS),
    "corruption_accuracy_subset": ("Chosen corruptions", ()),
    "rpc": ("rPC", BENCHMARK),
    "mce": ("mCE", BENCHMARK),
    "mce_without_noise": ("mCE without noise", WITHOUT_NOISE),
    "mce_alexnet": ("mCE against AlexNet", BENCHMARK),
    "balanced_images_accuracy": ("Balanced images", ()),
    "balanced_images_corruption_accuracy": ("Balanced corruptions", BENCHMARK),
}
"""Each column's title, and the corruptions that it covers."""
MEANINGS = {
    "rpc": "rPC is mPC, the column Corruptions, over clean mAP. It also rises when clean mAP falls.",
    "corruption_accuracy_subset": "The chosen corruptions are those of final.corruptions.",
    "mce_without_noise": "mCE without noise leaves out the three noise corruptions.",
    "mce_alexnet": "mCE against AlexNet divides by AlexNet's published errors.",
    "balanced_images_accuracy": "Balanced images have had their spectrum flattened by BaSS.",
}


def evaluated_table(run: ReportData) -> list[Block]:
    """The `summary` table averaged over seeds, which also holds models that were evaluated on request."""
    summary = run.tables["summary"]
    columns = {
        name: own for name, own in SUMMARY_COLUMNS.items() if name in summary and summary[name].count()
    }
    chosen = run.spec.final.corruptions.names if run.spec.final.corruptions else ()
    if subset := columns.get("corruption_accuracy_subset"):
        if any(names == chosen for _, names in columns.values()):  # Another column has the same figures.
            del columns["corruption_accuracy_subset"]
        else:
            columns["corruption_accuracy_subset"] = subset[0], chosen
    if not columns:
        return []
    rows = []
    for _, seeds in summary.groupby(["family", "config_id"], sort=False, dropna=False):
        first, means = next(seeds.itertuples()), seeds[list(columns)].astype(float).mean(skipna=False)
        figures = [
            TableCell(
                (wording.ratio if "mce" in column else wording.percent)(means[column]),
                warning=run.selection_mark(names),
            )
            for column, (_, names) in columns.items()
        ]
        role = "reference" if first.reference else "" if first.selected else "not picked"
        rows.append(
            Row([TableCell(first.family, list(filter(None, [wording.label(first), role]))), *figures])
        )
    header = ["Model", *(title for title, _ in columns.values())]
    table = Table(header, rows, "Every evaluated model, on the test set")
    meanings = " ".join(text for column, text in MEANINGS.items() if column in columns)
    return [table, Paragraph(meanings, minor=True)] if meanings else [table]


def shifted_tables(run: ReportData) -> Iterator[Table]:
    shifted = run.tables.get("shifted", pd.DataFrame(columns=["set", "split", "total"]))
    shifted = shifted[shifted["split"] == "test"]
    sets = list(shifted.groupby("set", sort=False))
    for start in range(0, len(sets), COLUMNS_PER_TABLE):
        part = sets[start : start + COLUMNS_PER_TABLE]
        header = [f"{name} ({wording.count(own['total'].max(), 'image')})" for name, own in part]
        rows = []
        for model in run.models:
            figures = [TableCell(wording.percent(model.rows(own)["accuracy"].mean())) for _, own in part]
            rows.append(Row([model_cell(run, model), *figures], model is run.recommended))
        title = f"{wording.capital(run.noun)} on each shifted set, over all its test images"
        yield Table(["Model", *header], rows, title)
