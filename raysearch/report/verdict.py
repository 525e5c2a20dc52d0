"""Which model to use, what it gains and costs, and how sure that is."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Block, Bullets, Item, Paragraph, Row, Section, Table, TableCell
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.spec import BASELINE
from raysearch.spec.values import Threshold
from raysearch.statistics.estimates import Interval

CLEAR = 0.8
"""A pick that wins fewer draws than this is a close call."""
HEADLINE_ATTACKS = 2


def verdict(run: ReportData, measures: Measures) -> Section:
    blocks: list[Block] = []
    if winner := run.winner:
        title = _conclusion(winner)
        parts = [_reason(run, winner), _gains(run, measures, winner), _certainty(run, winner)]
        blocks += [Paragraph(" ".join(sentences)) for sentences in map(list, parts) if sentences]
    else:
        title = "No model can be recommended yet"
        blocks.append(Paragraph(_why_none(run)))
    if run.unfinished:
        blocks.append(Bullets([Item(f"Unfinished: {sentence}") for sentence in run.unfinished]))
    if run.models:
        blocks += [_table(run, measures), Paragraph(_key(run, measures), minor=True)]
    return Section(title, blocks)


def _conclusion(winner: ComparedModel) -> str:
    if not winner.pick.meets_minimum:
        return "No configuration reached Z"
    return "Keep the baseline" if winner.family == BASELINE else f"Use {wording.name(winner)}"


def _why_none(run: ReportData) -> str:
    statuses = run.tables["trials"]["status"].value_counts()
    if statuses.empty:
        return "No trial has finished."
    counts = wording.listing(f"{amount:,} {status}" for status, amount in statuses.items())
    if "completed" not in statuses:
        return f"No trial has completed: {counts}."
    if math.isnan(run.minimum):
        return f"Z is relative to the baseline, and no baseline trial has completed. Trials: {counts}."
    return f"No configuration has completed all of its seeds. Trials: {counts}."


def _reason(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    selection, pick = run.spec.selection, winner.pick
    relative = Threshold.read(selection.min_clean_accuracy).relative
    z = wording.percent(run.minimum, 2)
    z += f" ({selection.min_clean_accuracy.replace('-', '−')})" if relative else ""
    eligible = run.configurations.loc[run.configurations["eligible"], "config_id"].nunique()
    if not pick.meets_minimum:
        yield f"Z, the lowest clean accuracy to accept, is {z} on the {selection.split} images."
        short = wording.gap(run.minimum - pick.clean_accuracy)
        yield f"The most accurate configuration is {wording.name(winner)}, {short} short."
        return
    goal = f"reaches Z = {z} in clean accuracy on the {selection.split} images."
    if eligible == 1:
        yield f"It is the only eligible configuration, and it {goal}"
    else:
        yield f"Of {eligible:,} configurations, it has the best {run.metric} of any that {goal}"
    if short_of_z := [other.family for other in run.picks if not other.meets_minimum]:
        yield f"Nothing in {wording.listing(short_of_z)} reached Z."
    if run.metric_warning:
        yield run.metric_warning.strip()


def _gains(run: ReportData, measures: Measures, winner: ComparedModel) -> Iterator[str]:
    position = run.models.index(winner)
    known = {name: found for name, found in measures.accuracy.items() if found.known(position)}
    if "test_accuracy" not in known:
        yield "It has no final test-set figures yet, and the scores that picked it flatter it."
        return
    for column, opening in (
        ("test_accuracy", "On the test set its clean"),
        ("test_gaussian_accuracy", "Gaussian"),
    ):
        if column in known:
            estimate = known[column].estimates[position]
            yield f"{opening} accuracy is {wording.percent(estimate.own.value)}{_against(estimate.change)}."
    normalizer = run.normalizer
    if "mce" in known and winner.family != normalizer:
        mce = known["mce"].estimates[position].own
        whose = "the baseline's" if normalizer == BASELINE else f"{normalizer}'s"
        unsure = ", which is within noise" if mce.low <= 1 <= mce.high else ""
        errors = f"{abs(mce.value - 1):.0%} {'lower' if mce.value <= 1 else 'higher'} than {whose}"
        yield f"Its error under common corruptions is {errors} (mCE {wording.ratio(mce.value)}){unsure}."


def _against(change: Interval) -> str:
    if math.isnan(change.value):
        return ""
    side = f"{wording.gap(change.value)} {'above' if change.value > 0 else 'below'}"
    unsure = ", which is within noise" if change.low <= 0 <= change.high else ""
    return f", {side} the baseline{unsure}" if abs(change.value) > 1e-9 else ", the same as the baseline's"


def _certainty(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    pick, table = winner.pick, run.configurations
    rivals = table[table["eligible"] & (table["config_id"] != pick.config_id)]
    if len(rivals) and pd.notna(pick.overall_probability):
        close = pick.overall_probability < CLEAR
        yield "This is a close call." if close else "The choice is clear."
        redrawn = f"{run.spec.selection.split} images{' and seeds' if pick.seeds > 1 else ''}"
        wins, meets = wording.chance(pick.overall_probability), wording.chance(pick.meets_minimum_probability)
        yield f"If the {redrawn} are redrawn, its chance is {wins} to be picked and {meets} to reach Z."
        if close:
            rival = next(rivals.nlargest(1, "overall_probability").itertuples())
            theirs = wording.chance(rival.overall_probability)
            yield f"Its strongest rival is {wording.name(rival)}, picked {theirs} of the time."
    if pick.seeds == 1:
        yield "With one seed, the intervals and chances do not cover training noise."
    if run.spec.selection.split == "test":
        yield "It was selected on the test set, so its clean and Gaussian test figures are biased upward."


def model_cell(model: ComparedModel) -> TableCell:
    roles = {"overall pick": model.pick and model.pick.overall, "reference": model.reference}
    seeds = len(model.evaluated or model.trial_ids)
    notes = [model.label, *(role for role, has in roles.items() if has), f"{seeds} seeds" * (seeds > 1)]
    return TableCell(model.family, list(filter(None, notes)))


def measure_table(run: ReportData, columns: Sequence[Measure], title: str = "") -> Table:
    rows = [
        Row([model_cell(model), *(column.cell(position) for column in columns)], chosen=model is run.winner)
        for position, model in enumerate(run.models)
    ]
    return Table(["Model", *(column.title for column in columns)], rows, title)


def headline(measures: Measures) -> list[Measure]:
    corruption = "mce" if "mce" in measures.accuracy else "corruption_accuracy"
    names = ("test_accuracy", "test_gaussian_accuracy", corruption)
    return [measures.accuracy[name] for name in names if name in measures.accuracy]


def _table(run: ReportData, measures: Measures) -> Table:
    tested = measure_table(run, headline(measures) + measures.attacks[:HEADLINE_ATTACKS])
    split = wording.capital(run.spec.selection.split)
    header = [*tested.header, f"{split} clean against Z", "Chance in its family"]
    rows = [
        Row([*row.cells, *_selection_cells(run, model)], row.chosen)
        for row, model in zip(tested.rows, run.models, strict=True)
    ]
    return Table(header, rows)


def _selection_cells(run: ReportData, model: ComparedModel) -> list[TableCell]:
    if not (pick := model.pick):
        return [TableCell(wording.MISSING)] * 2
    margin = pick.clean_accuracy - run.minimum
    clean = TableCell(
        wording.percent(pick.clean_accuracy),
        [
            wording.span(Interval(pick.clean_accuracy, pick.clean_accuracy_low, pick.clean_accuracy_high)),
            *([f"Z {wording.points(margin)}"] if pick.meets_minimum else []),
        ],
        warning="" if pick.meets_minimum else f"{wording.gap(margin)} below Z",
    )
    rivals = int(run.families[model.family]["eligible"].sum())
    return [
        clean,
        TableCell(wording.chance(pick.win_probability), [f"of {rivals:,}"])
        if rivals > 1
        else TableCell("no rival"),
    ]


def _key(run: ReportData, measures: Measures) -> str:
    sentences = ["Under each figure is its 95% interval."]
    if clean := measures.accuracy.get("test_accuracy"):
        images = wording.count(clean.estimates[0].images, "image")
        sentences += [
            f"Unless it says otherwise, a column is on the test set ({images}).",
            "Δ is the paired difference from the baseline, in points.",
            "Gaussian accuracy is the mean accuracy under Gaussian noise.",
        ]
    if "mce" in measures.accuracy:
        sentences.append(f"mCE is the error under corruptions divided by that of {run.normalizer}.")
    full = clean.estimates[0].images if clean else 0
    sentences += [
        f"{column.title} used {column.estimates[0].images:,} of the images."
        for column in headline(measures) + measures.attacks[:HEADLINE_ATTACKS]
        if column.estimates[0].images < full
    ]
    if run.spec.selection.accuracy == "balanced":
        sentences.append("Clean and Gaussian accuracies are means over classes.")
    return " ".join(sentences)
