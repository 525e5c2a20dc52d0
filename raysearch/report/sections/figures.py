"""Every compared model's test figures, and how the rule came to its pick."""

from collections.abc import Iterator

import pandas as pd

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import Block, Paragraph, Row, Section, Table, TableCell
from raysearch.report.findings import Findings
from raysearch.report.inputs import CLOSE_CALL, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.report.runner_up import runner_up
from raysearch.report.sections.tables import HEADLINE_ATTACKS, measure_key, measure_table
from raysearch.selection.bootstrap import DRAWS
from raysearch.selection.estimates import interval_of
from raysearch.spec import BASELINE
from raysearch.units import MISSING, percent

TITLE = "Figures"
SYMBOLS = {
    "patch_gaussian_width": "W is a patch's side in pixels",
    "cutout_width": "W is a patch's side in pixels",
    "patch_gaussian_sigma": "σ is the largest noise level",
    "gaussian_sigma": "σ is the largest noise level",
    "bass_tau": "a lower τ makes BaSS flatten an image's spectrum more",
    "bass_gamma": "γ is the share of images that BaSS changes",
}


def audit_figures(findings: Findings) -> Section:
    run = findings.run
    if not run.models:
        return Section(TITLE, [])
    columns = _columns(findings.measures)
    table = measure_table(run, columns, chosen=findings.decision.model)
    key = " ".join(measure_key(run, findings.measures, columns))
    return Section(TITLE, [table, Paragraph(key, minor=True)])


def search_figures(findings: Findings) -> Section:
    run = findings.run
    blocks: list[Block] = []
    if run.models:
        blocks.append(_table_with_selection(findings))
        blocks.append(Paragraph(" ".join(_key(run, findings.measures)), minor=True))
    if run.winner:
        blocks.append(Paragraph(" ".join(_how_picked(run, run.winner))))
        if certainty := " ".join(_how_sure(run, run.winner)):
            blocks.append(Paragraph(certainty))
    if ahead := runner_up(run, findings.measures):
        text = (
            f"On the test set, {wording.name(ahead.model)} is {wording.gap(ahead.lead)} above the pick in "
            f"{ahead.measure.subject}. The pick stands: choosing a model by its test figures biases them "
            "upward."
        )
        blocks.append(Paragraph(text))
    return Section(TITLE, blocks)


def _columns(measures: Measures) -> list[Measure]:
    return [*measures.accuracy.values(), *measures.attacks[:HEADLINE_ATTACKS]]


def _table_with_selection(findings: Findings) -> Table:
    run = findings.run
    tested = measure_table(run, _columns(findings.measures), chosen=findings.decision.model)
    split = wording.capital(run.spec.selection.split)
    header = [*tested.header, f"{split} clean against Z", "Resamples won in its family"]
    rows = [
        Row([*row.cells, _clean_against_z(run, model), _resamples_won(run, model)], row.chosen)
        for row, model in zip(tested.rows, run.models, strict=True)
    ]
    return Table(header, rows)


def _clean_against_z(run: ReportData, model: ComparedModel) -> TableCell:
    if not model.pick:
        return TableCell(MISSING)
    clean = interval_of(model.pick, "clean_accuracy")
    margin = clean.value - run.minimum
    if model.pick.meets_minimum:
        return TableCell(percent(clean.value), [wording.span(clean), f"Z {wording.points(margin)}"])
    return TableCell(percent(clean.value), [wording.span(clean)], f"{wording.gap(margin)} below Z")


def _resamples_won(run: ReportData, model: ComparedModel) -> TableCell:
    if not model.pick:
        return TableCell(MISSING)
    candidates = int(run.families[model.family]["eligible"].sum())
    if candidates == 1:
        return TableCell("no rival")
    return TableCell(wording.share_of_draws(model.pick.win_probability), [f"among {candidates:,}"])


def _key(run: ReportData, measures: Measures) -> Iterator[str]:
    yield "Each row is the pick of one family of configurations."
    yield from measure_key(run, measures, _columns(measures))
    yield f"A resample draws the {run.spec.selection.split} images again from themselves, with replacement."
    picks = run.tables["selection"]
    picks = picks[picks["family"] != BASELINE]
    shown = [text for column, text in SYMBOLS.items() if column in picks and picks[column].notna().any()]
    if shown:
        yield f"In the settings, {wording.listing(dict.fromkeys(shown))}."


def _how_picked(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    selection = run.spec.selection
    z = percent(run.minimum, 2)
    if selection.min_clean_accuracy.relative:
        z += f" ({str(selection.min_clean_accuracy).replace('-', '−')})"
    yield f"Z, the lowest clean {run.noun} to accept, is {z} on the {selection.split} images."
    if run.spec.has_original:
        yield "The original is the model as it came. The baseline is trained on from it."
    yield "The baseline is the shared recipe, without any family's augmentation."
    if not winner.pick.meets_minimum:
        return
    name = wording.name(winner)
    eligible = run.configurations.loc[run.configurations["eligible"], "config_id"].nunique()
    if eligible == 1:
        yield f"The rule picked {name} as the only eligible configuration."
        return
    yield (
        f"Of {eligible:,} configurations, the rule picked {name} for the best {run.metric.title} of any that "
        "reaches Z."
    )
    yield run.metric.meaning + run.metric.warning


def _how_sure(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    pick = winner.pick
    table = run.configurations
    rivals = table[table["eligible"] & (table["config_id"] != pick.config_id)]
    if not pick.meets_minimum or rivals.empty or pd.isna(pick.overall_probability):
        return
    resampled = f"these {run.spec.selection.split}"
    if run.spec.selection.metric == "shifted":
        resampled += " and shifted"
    resampled += " images"
    if pick.seeds > 1:
        resampled += " and seeds"
    wins = wording.share_of_draws(pick.overall_probability)
    meets = wording.share_of_draws(pick.meets_minimum_probability)
    yield f"The rule picks it in {wins} of {DRAWS:,} resamples of {resampled}, and it reaches Z in {meets}."
    yield "That is not its chance of being picked again on new images, which tends to be lower."
    if pick.overall_probability < CLOSE_CALL:
        rival = next(rivals.nlargest(1, "overall_probability").itertuples())
        yield f"{wording.name(rival)} is picked in {wording.share_of_draws(rival.overall_probability)}."
