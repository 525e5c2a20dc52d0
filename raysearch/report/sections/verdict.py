"""What the rule picked, whether the test set bears it out, and how sure that is."""

import math
from collections.abc import Iterator

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Block, Bullets, Item, Paragraph, Section
from raysearch.report.inputs import CLOSE_CALL, ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures
from raysearch.report.sections.advice import misled_by_relative, undertrained
from raysearch.report.sections.boxes import finds_nothing
from raysearch.report.sections.judgement import find_runner_up, headline, runner_up_item
from raysearch.report.sections.tables import verdict_table
from raysearch.selection.bootstrap import DRAWS
from raysearch.spec import BASELINE, ORIGINAL
from raysearch.units import percent


def verdict(run: ReportData, measures: Measures) -> Section:
    blocks: list[Block] = []
    items: list[Item] = []
    if winner := run.winner:
        runner_up = find_runner_up(run, measures, winner) if run.recommended else None
        title = headline(run, measures, winner, runner_up)
        parts = [
            _reason(run, winner),
            _gains(run, measures, winner),
            _plain_training(run, measures, winner),
            _certainty(run, winner),
        ]
        blocks += [Paragraph(" ".join(sentences)) for sentences in map(list, parts) if sentences]
        items += [runner_up_item(runner_up)] if runner_up else []
    else:
        title = "No model can be recommended yet"
        blocks.append(Paragraph(_why_none(run)))
    items += [*misled_by_relative(run), *undertrained(run), *finds_nothing(run)]
    items += [Item(f"Unfinished: {sentence}") for sentence in run.unfinished]
    if items:
        blocks.append(Bullets(items))
    if run.models:
        blocks += verdict_table(run, measures)
    return Section(title, blocks)


def _why_none(run: ReportData) -> str:
    statuses = run.tables["trials"]["status"].value_counts()
    if statuses.empty:
        return "No trial has finished."
    counts = wording.listing(f"{amount:,} {status}" for status, amount in statuses.items())
    if "completed" not in statuses:
        return f"No trial has completed: {counts}."
    if math.isnan(run.minimum) and run.spec.selection.min_clean_accuracy.anchor == ORIGINAL:
        return f"Z is relative to the original, which has not been scored. Trials: {counts}."
    if math.isnan(run.minimum):
        return f"Z is relative to the baseline, and no baseline trial has completed. Trials: {counts}."
    return f"No configuration has completed all of its seeds. Trials: {counts}."


def _reason(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    selection, pick, name = run.spec.selection, winner.pick, wording.name(winner)
    relative = selection.min_clean_accuracy.relative
    z = percent(run.minimum, 2)
    z += f" ({str(selection.min_clean_accuracy).replace('-', '−')})" if relative else ""
    eligible = run.configurations.loc[run.configurations["eligible"], "config_id"].nunique()
    yield f"Z, the lowest clean {run.noun} to accept, is {z} on the {selection.split} images."
    if run.spec.has_original:
        starting = "Every other model" if len(run.spec.trained_models) == 1 else "The baseline"
        yield f"The original is the model as it came. {starting} starts from it."
    yield "The baseline is the shared recipe, without any family's augmentation."
    if not pick.meets_minimum:
        short = wording.gap(run.minimum - pick.clean_accuracy)
        yield f"The most accurate configuration is {name}, {short} short."
    elif eligible == 1:
        yield f"The rule picked {name} as the only eligible configuration, and it reaches Z."
    else:
        merit = f"the best {run.metric} of any that reaches Z"
        yield f"Of {eligible:,} configurations, the rule picked {name} for {merit}."
        yield run.metric_meaning
    if pick.meets_minimum and (
        short_of_z := [other.family for other in run.picks if not other.meets_minimum]
    ):
        yield f"Nothing in {wording.listing(short_of_z)} reached Z."
    if run.metric_warning:
        yield run.metric_warning.strip()


def _gains(run: ReportData, measures: Measures, winner: ComparedModel) -> Iterator[str]:
    position = run.models.index(winner)
    known = {name: found for name, found in measures.accuracy.items() if found.known(position)}
    if "test_accuracy" not in known:
        yield "That model has no final test-set figures yet, and the scores that picked it flatter it."
        return
    whose = "the pick's" if winner.pick.meets_minimum else "that model's"
    attacks = [found for found in measures.attacks if found.known(position)]
    for found in [*known.values(), *(attacks[:1] if run.spec.selection.metric == "pgd" else [])]:
        if found.is_error:
            yield from _mce(run, found, known.get("corruption_accuracy"), position)
            continue
        estimate = found.estimates[position]
        opening = f"On the test set {whose}" if found is known["test_accuracy"] else "Its"
        meaning = f", {found.meaning}," if found.meaning else ""
        figure = percent(estimate.own.value) + wording.against(estimate.change, run.anchor_name)
        aside = f" ({warning})" if (warning := found.warning(position)) else ""
        yield f"{opening} {found.subject}{meaning} is {figure}{aside}."


def _plain_training(run: ReportData, measures: Measures, winner: ComparedModel) -> Iterator[str]:
    """A gain on the original may come from more training, and not from the augmentation."""
    baseline = run.position(BASELINE)
    if not run.spec.has_original or baseline is None or winner.family == BASELINE or not winner.evaluated:
        return
    models, figures = [run.models[baseline].evaluated, winner.evaluated], []
    for found in measures.accuracy.values():
        if not found.is_error and found.known(baseline) and found.known(run.models.index(winner)):
            own = found.compared(models, run.seeds)[1]
            figure = percent(own.own.value) + wording.against(own.change, "the baseline")
            figures.append(f"{found.subject} {figure}")
    if figures:
        yield "The baseline was also trained on from the original, so it shows what augmentation adds."
        yield f"The pick has {'; '.join(figures)}."


def _mce(run: ReportData, mce: Measure, accuracy: Measure | None, position: int) -> Iterator[str]:
    if run.models[position].family == run.normalizer:
        return
    own, change = mce.estimates[position].own, mce.estimates[position].change
    sentence = f"Its mCE, {mce.meaning}, is {wording.ratio(own.value)}{mce.aside}; lower is better"
    if math.isnan(own.low):
        yield f"{sentence}, and too few images were wrong to give an interval."
    else:
        yield sentence + (", and it is within noise of 1." if own.low <= 1 <= own.high else ".")
    if accuracy and change.value * accuracy.estimates[position].change.value > 0:
        whose = "the baseline" if run.normalizer == BASELINE else run.normalizer
        yield f"The two disagree because mCE weighs most the corruptions under which {whose} errs least."


def _certainty(run: ReportData, winner: ComparedModel) -> Iterator[str]:
    pick, table, split = winner.pick, run.configurations, run.spec.selection.split
    runners_up = table[table["eligible"] & (table["config_id"] != pick.config_id)]
    if pick.meets_minimum and len(runners_up) and pd.notna(pick.overall_probability):
        close = pick.overall_probability < CLOSE_CALL
        if close:
            yield "This is a close call."
        shifted = " and shifted" if run.spec.selection.metric == "shifted" else ""
        resampled = f"these {split}{shifted} images{' and seeds' if pick.seeds > 1 else ''}"
        wins, meets = (
            wording.share_of_draws(pick.overall_probability),
            wording.share_of_draws(pick.meets_minimum_probability),
        )
        yield f"The rule picks it in {wins} of {DRAWS:,} resamples of {resampled}."
        yield "That is not its chance of being picked again on new images, which tends to be lower."
        yield f"It reaches Z in {meets} of the resamples."
        if close:
            runner_up = next(runners_up.nlargest(1, "overall_probability").itertuples())
            theirs = wording.share_of_draws(runner_up.overall_probability)
            yield f"Its strongest rival, {wording.name(runner_up)}, is picked in {theirs}."
    if not run.counts_training_noise(winner):
        yield "With one seed, the intervals and resamples do not cover training noise."
    elif len(winner.evaluated) > pick.seeds:
        yield (
            f"Its test figures are means over {len(winner.evaluated)} seeds, and their intervals cover "
            "training noise."
        )
    if split == "test":
        yield "It was selected on the test set, so its test figures are biased upward."
