"""The `configurations` table: each one's intervals, its probability of winning, and why it won or lost."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from raysearch.selection.bootstrap import DRAWS, Floats, Resamples, interval, resample
from raysearch.selection.outcomes import Hits, read_classes, read_groups, read_hits, read_seeds
from raysearch.selection.rule import (
    KEY,
    average,
    best,
    completed,
    in_table_order,
    pick,
    reaches,
    resolve,
    without_repeats,
)
from raysearch.spec import ORIGINAL
from raysearch.spec.metrics import METRICS, Metric, trial_scores
from raysearch.spec.search import Selection

STOPPED = ("pruned", "failed", "diverged")
"""The statuses that rule a configuration out. The later one names a configuration that has several."""
BLOCKS = 10
"""The rule is applied to the draws in this many parts, which bounds the memory."""


def configurations(
    trials: pd.DataFrame, outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection
) -> pd.DataFrame:
    """One row per configuration of one run. The same input always gives the same table.

    Intervals and probabilities are null where `outcomes` lacks a completed trial that they depend on.
    """
    return in_table_order(
        bootstrap_configurations(trials, outcomes, labels, settings), "configurations", trials
    )


def bootstrap_configurations(
    trials: pd.DataFrame, outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection
) -> pd.DataFrame:
    """The columns of `configurations`, with `eligible` and `overall_probability`, sorted by `config_id`."""
    threshold, ranked_by = settings.min_clean_accuracy, METRICS[settings.metric].column
    trials = without_repeats(trials)
    table = average(trials, ranked_by)
    table["outcome"] = _explain(table, trials, resolve(threshold, trials), settings.metric)

    draws = {}
    for metric, own in _draw_scores(table, trials, outcomes, labels, settings):
        ends = interval(own.values).clip(-1, 1) if metric.minus else own.interval()
        table[f"{metric.column}_low"], table[f"{metric.column}_high"] = ends
        if metric.column in ("clean_accuracy", ranked_by):
            draws[metric.column] = own.values
        del own  # Or it would stay in memory while the next score is drawn.

    clean, robustness = draws["clean_accuracy"], draws[ranked_by]
    minimum = threshold.resolve(
        family=lambda name: _draw_family(table, clean, name),
        original=lambda: _draw_original(outcomes, labels, settings),
    )
    minimum = np.broadcast_to(minimum, (DRAWS, 1))
    known = ~np.isnan(clean[0] + minimum[0])
    table["meets_minimum_probability"] = np.where(known, reaches(clean, minimum).mean(0), np.nan)

    def win_probability(candidates: pd.Index) -> Floats:
        if candidates.empty or not known[candidates].all() or np.isnan(robustness[0, candidates]).any():
            return np.full(len(candidates), np.nan)
        shares = np.zeros(len(candidates))
        for rows in np.split(np.arange(DRAWS), BLOCKS):
            cells = np.ix_(rows, candidates)
            winners = best(clean[cells], robustness[cells], minimum[rows])
            # Ties share the win: `config_id` says nothing about which is better.
            shares += (winners / winners.sum(1, keepdims=True)).sum(0)
        return shares / DRAWS

    eligible = table[table["eligible"]]
    table["win_probability"] = np.nan
    for _, family in eligible.groupby("family", observed=True):
        table.loc[family.index, "win_probability"] = win_probability(family.index)
    distinct = eligible["config_id"].drop_duplicates()  # Two families can share a configuration.
    overall = dict(zip(distinct, win_probability(distinct.index), strict=True))
    table["overall_probability"] = [overall.get(config_id, np.nan) for config_id in table["config_id"]]
    return table


def _draw_scores(
    table: pd.DataFrame,
    trials: pd.DataFrame,
    outcomes: pd.DataFrame,
    labels: pd.DataFrame,
    settings: Selection,
) -> Iterator[tuple[Metric, Resamples]]:
    """One score at a time, since each takes 16 KB per configuration."""
    groups: list[list[str]] = [[] for _ in range(len(table))]
    done = trials.loc[completed(trials), [*KEY, "trial_id"]].merge(table[KEY].reset_index(), on=KEY)
    for trial_id, position in sorted(zip(done["trial_id"], done["index"], strict=True)):
        groups[position].append(trial_id)
    seeds = read_seeds(trials)

    def hits_of(metric: Metric) -> dict[int, Hits]:
        own = (outcomes["split"] == (metric.split or settings.split)) & (
            outcomes["measure"] == metric.measure
        )
        hits = read_hits(outcomes[own], groups, seeds)
        if metric.minus:  # A measure of its own, because its seed noise is not the difference of theirs.
            other = hits_of(metric.minus)
            return {at: hits.pop(at).minus(other[at]) for at in list(hits) if at in other}
        return hits

    def draws_of(metric: Metric) -> Resamples:
        is_balanced = settings.accuracy == "balanced"
        classes = read_classes(labels, metric.split or settings.split) if is_balanced else None
        stream = 1 if metric.split else 0  # A split of its own has other images.
        (draws,) = resample(
            {"": hits_of(metric)},
            len(table),
            classes,
            read_groups(labels, metric.split or settings.split),
            stream=stream,
        ).values()
        if is_balanced or metric.minus:  # For a plain accuracy, Wilson's interval does this.
            draws.allow_for_unseen(draws.resting_on_few())
        return draws

    return ((metric, draws_of(metric)) for metric in trial_scores().values())


def _draw_original(outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection) -> Floats:
    """Its clean accuracy on the images of each draw, as a column."""
    clean = outcomes[(outcomes["split"] == settings.split) & (outcomes["measure"] == "clean")]
    classes = read_classes(labels, settings.split) if settings.accuracy == "balanced" else None
    return resample({"": read_hits(clean, [[ORIGINAL]])}, 1, classes, read_groups(labels, settings.split))[
        ""
    ].values


def _draw_family(table: pd.DataFrame, clean: Floats, family: str) -> Floats:
    """The clean accuracy of its most accurate configuration in each draw, as a column."""
    scored = table[(table["family"] == family) & (table["seeds"] > 0)]
    if scored.empty:
        return np.full((len(clean), 1), np.nan)
    if scored["eligible"].any():
        scored = scored[scored["eligible"]]
    highest: Floats = clean[:, scored.index].max(1, keepdims=True)
    return highest


def _explain(table: pd.DataFrame, trials: pd.DataFrame, minimum: float, metric: str) -> pd.Series:
    outcome = pd.Series("ineligible", index=table.index, dtype=object)
    keys = pd.MultiIndex.from_frame(table[KEY])
    for status in STOPPED:
        outcome[keys.isin(pd.MultiIndex.from_frame(trials.loc[trials["status"] == status, KEY]))] = status
    if np.isnan(minimum):
        return outcome.mask(table["eligible"], "no_baseline")
    for _, family in table[table["eligible"]].groupby("family", observed=True):
        winner, robustness = pick(family, minimum, metric), family[METRICS[metric].column]
        outcome[family.index] = np.select(
            [
                family.index == winner,
                ~reaches(family["clean_accuracy"].to_numpy(), minimum),
                reaches(robustness.to_numpy(), robustness[winner]),
            ],
            ["picked", "below_minimum", "tied"],
            "less_robust",
        )
    return outcome
