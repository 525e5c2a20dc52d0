"""From the outcomes on the test images to each compared model's `Measures`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.report import wording
from raysearch.report.inputs import ReportData
from raysearch.report.marks import model_mark
from raysearch.report.measures import Measure, Measures
from raysearch.selection.estimates import Estimate, Interval, estimate_accuracies, estimate_mce
from raysearch.selection.outcomes import read_classes, read_groups
from raysearch.spec import BASELINE


class Figures(NamedTuple):
    """One measure of each of `ReportData.models`."""

    over_seeds: list[Estimate]
    shipped: list[Interval]


def measure(run: ReportData) -> Measures:
    """Each compared model's test figures, with their intervals."""
    outcomes = run.tables["outcomes"]
    outcomes = outcomes[outcomes["trial_id"].isin(run.tables["summary"]["trial_id"])]
    test = outcomes[outcomes["split"] == "test"]
    if test.empty or not any(model.evaluated for model in run.models):
        return Measures({}, [])
    clean = test[test["measure"] == "clean"]
    noisy = test[test["measure"] == "gaussian"]
    corrupted = test[test["measure"] == "corruption"]
    shifted = outcomes[outcomes["split"] == "shifted_test"]
    under_noise = f"the mean {run.noun} under Gaussian noise"
    accuracies = {
        "test_accuracy": _accuracy(run, f"clean {run.noun}", "", clean, "test"),
        "test_gaussian_accuracy": _accuracy(run, f"Gaussian {run.noun}", under_noise, noisy, "test"),
        **_corruptions(run, corrupted),
        **_shifted(run, shifted),
    }
    return Measures(
        accuracy={
            column: replace(accuracy, column=column)
            for column, accuracy in accuracies.items()
            if _any_model_has(accuracy)
        },
        attacks=[attack for attack in _attacks(run, test) if _any_model_has(attack)],
        metric=run.deciding_metric(has_shifted_figures=not shifted.empty),
    )


def _any_model_has(measure: Measure) -> bool:
    return any(measure.known(position) for position in range(len(measure.estimates)))


def _accuracy(run: ReportData, subject: str, meaning: str, rows: pd.DataFrame, split: str | None) -> Measure:
    """`split` is that of the images. None if they belong to none, and so have no known classes or groups."""
    classes = None
    groups = None
    if split:
        classes = _classes(run, split)
        groups = read_groups(run.tables["labels"], split)
    figures = _figures(run, {subject: rows}, classes, groups)[subject]
    return Measure(
        title=wording.capital(subject),
        subject=subject,
        estimates=figures.over_seeds,
        shipped=figures.shipped,
        meaning=meaning,
        outcomes=rows,
        classes=classes,
        groups=groups,
    )


def _classes(run: ReportData, split: str) -> NDArray[np.int64] | None:
    """Each image's class, if the selection weighed the classes equally."""
    if run.spec.selection.accuracy != "balanced":
        return None
    return read_classes(run.tables["labels"], split)


def _figures(
    run: ReportData,
    outcomes: Mapping[str, pd.DataFrame],
    classes: NDArray[np.int64] | None,
    groups: NDArray[np.int64] | None,
) -> dict[str, Figures]:
    """Of several measures, each given as its rows of `outcomes`."""
    every_seed = [model.evaluated for model in run.models]
    over_seeds = estimate_accuracies(
        outcomes, every_seed, run.position(run.anchor), classes, run.seeds, groups
    )
    alone = estimate_accuracies(outcomes, _shipped_trials(run), None, classes, run.seeds, groups)
    return {
        name: Figures(over_seeds[name], _shipped(run, over_seeds[name], alone[name])) for name in outcomes
    }


def _shipped_trials(run: ReportData) -> list[list[str]]:
    """Each model's shipped trial, or nothing where that is all that was tested of it."""
    return [[] if model.evaluated == [model.shipped] else [model.shipped] for model in run.models]


def _shipped(run: ReportData, over_seeds: list[Estimate], alone: list[Estimate]) -> list[Interval]:
    """The score of each model's shipped trial. `alone` has the estimates of `_shipped_trials`."""
    scores = []
    for position, trials in enumerate(_shipped_trials(run)):
        estimate = alone[position] if trials else over_seeds[position]
        scores.append(estimate.score)
    return scores


def _shifted(run: ReportData, outcomes: pd.DataFrame) -> dict[str, Measure]:
    if outcomes.empty:
        return {}
    part = "the half that did not select" if run.spec.selection.metric == "shifted" else "all images"
    meaning = f"the {run.noun} on {part} of {wording.listing(run.spec.data.shifted or ['the shifted sets'])}"
    return {"shifted_accuracy": _accuracy(run, f"shifted {run.noun}", meaning, outcomes, "shifted_test")}


def _corruptions(run: ReportData, outcomes: pd.DataFrame) -> dict[str, Measure]:
    settings = run.spec.final.corruptions
    if outcomes.empty or not settings:
        return {}
    names = run.averaged_corruptions
    wanted = [f"{name}/{severity}" for name in names for severity in settings.severities]
    cells = outcomes[outcomes["cell"].isin(wanted)]
    has_every_cell = cells.groupby("trial_id")["cell"].transform("size") == len(wanted)
    cells = cells[has_every_cell]

    if run.has_benchmark:
        subject = run.spec.task_spec.corruption_score
    else:
        subject = f"{run.noun} on {wording.count(len(names), 'corruption')}"
    meaning = f"the mean {run.noun} under {wording.corruptions(names, settings.severities)}"
    marks = {position: model_mark(run, model, names) for position, model in enumerate(run.models)}
    accuracy = replace(_accuracy(run, subject, meaning, cells, _corrupted_split(run)), warnings=marks)
    measures = {"corruption_accuracy": accuracy}
    if len(cells) and (mce := _mce(run, cells, accuracy)):
        measures["mce"] = mce
    return measures


def _corrupted_split(run: ReportData) -> str | None:
    """Official files may hold other images than the test split, whose labels then say nothing of them."""
    corruptions = run.manifest.corruptions
    return "test" if corruptions and corruptions.is_paired else None


def _mce(run: ReportData, cells: pd.DataFrame, accuracy: Measure) -> Measure | None:
    """`accuracy` is the measure of the same cells."""
    if not run.has_benchmark or not run.spec.task_spec.counts_errors:
        return None
    normalizer = run.position(run.normalizer)
    if normalizer is None or not run.models[normalizer].evaluated:
        return None
    over_seeds = _mces_over_seeds(run, cells, normalizer, accuracy.groups)
    alone = _shipped_mces(run, cells, normalizer, accuracy.groups)
    whose = "the baseline's" if run.normalizer == BASELINE else f"{run.normalizer}'s"
    return Measure(
        title="mCE",
        subject="mCE",
        estimates=over_seeds,
        shipped=_shipped(run, over_seeds, alone),
        meaning=f"the mean over those corruptions of a model's error divided by {whose}",
        is_error=True,
        warnings=accuracy.warnings,
    )


def _mces_over_seeds(
    run: ReportData, cells: pd.DataFrame, normalizer: int, groups: NDArray[np.int64] | None
) -> list[Estimate]:
    every_seed = [model.evaluated for model in run.models]
    anchor = run.position(run.anchor)
    estimates = estimate_mce(cells, every_seed, normalizer, anchor, run.seeds, groups)
    for position, model in enumerate(run.models):
        # The table's value is the one of record: it knows when an mCE is undefined.
        mce = float(model.rows(run.tables["summary"])["mce"].astype(float).mean(skipna=False))
        score = replace(estimates[position].score, value=mce)
        change = estimates[position].change
        if position == normalizer or pd.isna(mce):
            score = Interval(mce)
            change = Interval()
        elif normalizer == anchor:  # The same interval, so that the words and the table agree.
            change = Interval(mce - 1, score.low - 1, score.high - 1)
        estimates[position] = replace(estimates[position], score=score, change=change)
    return estimates


def _shipped_mces(
    run: ReportData, cells: pd.DataFrame, normalizer: int, groups: NDArray[np.int64] | None
) -> list[Estimate]:
    """Of `_shipped_trials`. They too are divided by the errors of all the normalizer's seeds."""
    trials = _shipped_trials(run)
    if not any(trials):
        return []
    divisor = run.models[normalizer].evaluated
    estimates = estimate_mce(cells, [*trials, divisor], len(trials), None, run.seeds, groups)
    recorded = run.tables["summary"].drop_duplicates("trial_id").set_index("trial_id")["mce"].astype(float)
    for position, model in enumerate(run.models):
        mce = float(recorded.get(model.shipped, np.nan))
        score = Interval() if pd.isna(mce) else replace(estimates[position].score, value=mce)
        estimates[position] = replace(estimates[position], score=score)
    return estimates


def _attacks(run: ReportData, test: pd.DataFrame) -> list[Measure]:
    """A measure for each attack and budget, from the outcomes on the test images."""
    table = run.tables["attacks"]
    table = table.assign(is_single=table["attack"] != "autoattack")  # AutoAttack sorts first.
    settings = ["is_single", "attack", "norm", "eps", "steps", "screen", "total"]
    attacks = {str(number): rows for number, (_, rows) in enumerate(table.groupby(settings, dropna=False))}
    attacked = test[test["measure"] == "attack"].rename(columns={"cell": "evaluation_id"})
    outcomes = {
        key: attacked.merge(rows[["trial_id", "evaluation_id"]].drop_duplicates())
        for key, rows in attacks.items()
    }
    # Unless an attack selected, its figure is the one that papers give: every image counts alike.
    classes = _classes(run, "test") if run.spec.selection.metric == "pgd" else None
    groups = read_groups(run.tables["labels"], "test")
    figures = _figures(run, outcomes, classes, groups)

    anchor = run.position(run.anchor)
    measures = []
    for key, rows in attacks.items():
        estimates = figures[key].over_seeds
        warnings = {at: wording.attack_warning(model.rows(rows)) for at, model in enumerate(run.models)}
        for position, warning in warnings.items():
            if anchor is not None and warning != warnings[anchor]:  # Not the same test, so no difference.
                estimates[position] = replace(estimates[position], change=Interval())
        title = wording.attack_at_budget(next(rows.itertuples()))
        measures.append(
            Measure(
                title=title,
                subject=f"accuracy under {title}",
                estimates=estimates,
                shipped=figures[key].shipped,
                warnings=warnings,
                outcomes=outcomes[key],
                classes=classes,
                groups=groups,
                column=title,
                is_attack=True,
            )
        )
    return measures
