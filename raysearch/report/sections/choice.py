"""Every compared model's test figures, and how the rule came to its pick."""

from collections.abc import Iterator

import pandas as pd

from raysearch.report import wording
from raysearch.report.decision import Decision
from raysearch.report.document import Block, Paragraph, Section
from raysearch.report.inputs import CLOSE_CALL, ComparedModel, ReportData
from raysearch.report.measures import Measures
from raysearch.report.runner_up import runner_up
from raysearch.report.sections.tables import figures_table
from raysearch.selection.bootstrap import DRAWS
from raysearch.units import percent


def figures(run: ReportData, measures: Measures, decision: Decision) -> Section:
    blocks: list[Block] = [*figures_table(run, measures, decision.model)] if run.models else []
    if winner := run.winner:
        parts = (_reason(run, winner), _certainty(run, winner))
        blocks += [Paragraph(" ".join(sentences)) for sentences in map(list, parts) if sentences]
    if ahead := runner_up(run, measures):
        model, measure, lead = ahead
        text = (
            f"On the test set, {wording.name(model)} is {wording.gap(lead.value)} above the pick in "
            f"{measure.subject}. The pick stands: choosing a model by its test figures biases them upward."
        )
        blocks.append(Paragraph(text))
    return Section("Figures", blocks)


def _reason(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    selection, name = run.spec.selection, wording.name(winner)
    z = percent(run.minimum, 2)
    z += f" ({str(selection.min_clean_accuracy).replace('-', '−')})" * selection.min_clean_accuracy.relative
    eligible = run.configurations.loc[run.configurations["eligible"], "config_id"].nunique()
    yield f"Z, the lowest clean {run.noun} to accept, is {z} on the {selection.split} images."
    if run.spec.has_original:
        yield "The original is the model as it came. The baseline is trained on from it."
    yield "The baseline is the shared recipe, without any family's augmentation."
    if winner.pick.meets_minimum and eligible == 1:
        yield f"The rule picked {name} as the only eligible configuration."
    elif winner.pick.meets_minimum:
        yield f"Of {eligible:,} configurations, the rule picked {name} for the best {run.metric} of any that"
        yield f"reaches Z. {run.metric_meaning}{run.metric_warning}"


def _certainty(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    pick, table, split = winner.pick, run.configurations, run.spec.selection.split
    runners_up = table[table["eligible"] & (table["config_id"] != pick.config_id)]
    if not pick.meets_minimum or runners_up.empty or pd.isna(pick.overall_probability):
        return
    shifted = " and shifted" if run.spec.selection.metric == "shifted" else ""
    resampled = f"these {split}{shifted} images{' and seeds' if pick.seeds > 1 else ''}"
    wins, meets = map(wording.share_of_draws, (pick.overall_probability, pick.meets_minimum_probability))
    yield f"The rule picks it in {wins} of {DRAWS:,} resamples of {resampled}, and it reaches Z in {meets}."
    yield "That is not its chance of being picked again on new images, which tends to be lower."
    if pick.overall_probability < CLOSE_CALL:
        rival = next(runners_up.nlargest(1, "overall_probability").itertuples())
        yield f"{wording.name(rival)} is picked in {wording.share_of_draws(rival.overall_probability)}."
