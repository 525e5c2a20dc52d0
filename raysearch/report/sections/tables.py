"""The tables of test figures: of the compared models, of every evaluated model, and on each shifted set."""

from collections.abc import Iterator, Sequence

from raysearch.evaluation.corruption_error import WITHOUT_NOISE
from raysearch.report import wording
from raysearch.report.document import Block, Paragraph, Row, Table, TableCell
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.selection.estimates import Interval
from raysearch.spec import BASELINE
from raysearch.spec.corruptions import BENCHMARK, CORRUPTIONS
from raysearch.units import MISSING, percent

HEADLINE_ATTACKS = 2
SYMBOLS = {
    "patch_gaussian_width": "W is a patch's side in pixels",
    "cutout_width": "W is a patch's side in pixels",
    "patch_gaussian_sigma": "σ is the largest noise level",
    "gaussian_sigma": "σ is the largest noise level",
    "bass_tau": "a lower τ makes BaSS flatten an image's spectrum more",
    "bass_gamma": "γ is the share of images that BaSS changes",
}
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


def model_cell(run: ReportData, model: ComparedModel) -> TableCell:
    roles = {
        "overall pick": model is run.recommended,
        "reference": model.reference and model.family != run.anchor and not run.spec.is_audit,
    }
    seeds = len(model.evaluated or model.trial_ids)
    notes = [model.label, *(role for role, has in roles.items() if has)]
    if seeds > 1:
        notes.append(f"{seeds} seeds")
    return TableCell(model.family, list(filter(None, notes)))


def measure_table(
    run: ReportData, columns: Sequence[Measure], title: str = "", chosen: ComparedModel | None = None
) -> Table:
    rows = [
        Row([model_cell(run, model), *(column.cell(at) for column in columns)], model is chosen)
        for at, model in enumerate(run.models)
    ]
    return Table(["Model", *(column.title for column in columns)], rows, title)


def figures_table(
    run: ReportData, measures: Measures, chosen: ComparedModel | None
) -> list[Table | Paragraph]:
    """The table and its key."""
    columns = [*measures.accuracy.values(), *measures.attacks[:HEADLINE_ATTACKS]]
    tested = measure_table(run, columns, chosen=chosen)
    if run.spec.is_audit:
        return [tested, Paragraph(" ".join(_measure_key(run, measures, columns)), minor=True)]
    split = wording.capital(run.spec.selection.split)
    header = [*tested.header, f"{split} clean against Z", "Resamples won in its family"]
    rows = [
        Row([*row.cells, *_selection_cells(run, model)], row.chosen)
        for row, model in zip(tested.rows, run.models, strict=True)
    ]
    return [Table(header, rows), Paragraph(" ".join(_key(run, measures, columns)), minor=True)]


def _selection_cells(run: ReportData, model: ComparedModel) -> list[TableCell]:
    if not (pick := model.pick):
        return [TableCell(MISSING)] * 2
    margin = pick.clean_accuracy - run.minimum
    clean = TableCell(
        percent(pick.clean_accuracy),
        [
            wording.span(Interval(pick.clean_accuracy, pick.clean_accuracy_low, pick.clean_accuracy_high)),
            *([f"Z {wording.points(margin)}"] if pick.meets_minimum else []),
        ],
        warning="" if pick.meets_minimum else f"{wording.gap(margin)} below Z",
    )
    candidates = int(run.families[model.family]["eligible"].sum())
    if candidates == 1:
        return [clean, TableCell("no rival")]
    return [clean, TableCell(wording.share_of_draws(pick.win_probability), [f"among {candidates:,}"])]


def _key(run: ReportData, measures: Measures, columns: Sequence[Measure]) -> Iterator[str]:
    yield "Each row is the pick of one family of configurations."
    yield from _measure_key(run, measures, columns)
    yield f"A resample draws the {run.spec.selection.split} images again from themselves, with replacement."
    picks = run.tables["selection"]
    picks = picks[picks["family"] != BASELINE]
    shown = [text for column, text in SYMBOLS.items() if column in picks and picks[column].notna().any()]
    if shown:
        yield f"In the settings, {wording.listing(dict.fromkeys(shown))}."


def _measure_key(run: ReportData, measures: Measures, columns: Sequence[Measure]) -> Iterator[str]:
    """How to read a `measure_table`."""
    yield "Under each figure is its 95% interval."
    if any(len(model.evaluated) > 1 for model in run.models):
        yield "Figures here are means over seeds, while the verdict's values are of the one seed that ships."
    if clean := measures.accuracy.get("test_accuracy"):
        images = clean.estimates[0].images
        yield f"Unless it says otherwise, a column is on the test set ({wording.count(images, 'image')})."
        if len(run.models) > 1:
            yield f"Δ is the paired difference from {run.anchor_name}, in points."
        for column in columns:
            if column.meaning:
                yield f"{column.title} is {column.meaning}."
            if column.estimates[0].images not in (images, 0):
                yield f"{column.title} used {wording.count(column.estimates[0].images, 'image')}."
    if measures.attacks:
        yield "An attack's column is the accuracy left after the worst change it found, of up to that size."
    if (mce := measures.accuracy.get("mce")) and any(
        mce.known(at) and not wording.span(mce.estimates[at].own)
        for at, model in enumerate(run.models)
        if model.family != run.normalizer
    ):
        yield "Where an mCE has no interval, none can be given: too few images were wrong under a corruption."
    if mce:
        yield "A lower mCE is better. It weighs most the corruptions under which its divisor errs least."
    if balanced := [column.subject for column in columns if column.classes is not None]:
        yield f"These are means over classes: {wording.listing(balanced)}."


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
    if not columns or run.spec.is_audit:
        return []
    rows = []
    for _, seeds in summary.groupby(["family", "config_id"], sort=False, dropna=False):
        first, means = next(seeds.itertuples()), seeds[list(columns)].astype(float).mean(skipna=False)
        model = ComparedModel(first.family, "", list(seeds["trial_id"]), [])
        figures = [
            TableCell(
                (wording.ratio if "mce" in column else percent)(means[column]),
                warning=run.model_mark(model, names),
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
    shifted = run.tables["shifted"]
    shifted = shifted[shifted["split"] == "test"]
    sets = list(shifted.groupby("set", sort=False))
    for start in range(0, len(sets), COLUMNS_PER_TABLE):
        part = sets[start : start + COLUMNS_PER_TABLE]
        header = [f"{name} ({wording.count(own['total'].max(), 'image')})" for name, own in part]
        rows = []
        for model in run.models:
            figures = [TableCell(percent(model.rows(own)["accuracy"].mean())) for _, own in part]
            rows.append(Row([model_cell(run, model), *figures]))
        title = f"{wording.capital(run.noun)} on each shifted set, over all its test images"
        yield Table(["Model", *header], rows, title)
