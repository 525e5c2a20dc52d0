"""The `configurations` table: each one's intervals, its chances, and why it won or lost."""

import numpy as np
import pandas as pd

from raysearch.selection.averages import KEY, average, completed, in_table_order
from raysearch.selection.rule import best, pick, reaches, resolve
from raysearch.spec import BASELINE
from raysearch.spec.metrics import METRICS, trial_scores
from raysearch.spec.search import Selection
from raysearch.spec.values import Threshold
from raysearch.statistics.bootstrap import Floats, Resamples, draw, interval
from raysearch.statistics.outcomes import read_classes, read_hits

STOPPED = ("pruned", "failed", "diverged")
"""The statuses that rule a configuration out. The later one names a configuration that has several."""


def configurations(
    trials: pd.DataFrame, outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection
) -> pd.DataFrame:
    """One row per configuration of one run. The same input always gives the same table.

    Intervals and chances are null where `outcomes` lacks a completed trial that they depend on.
    """
    return in_table_order(chances(trials, outcomes, labels, settings), "configurations", trials)


def chances(
    trials: pd.DataFrame, outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection
) -> pd.DataFrame:
    """The columns of `configurations`, with `eligible` and `overall_probability`, sorted by `config_id`."""
    threshold, ranked_by = Threshold.read(settings.min_clean_accuracy), METRICS[settings.metric].column
    table = average(trials, ranked_by)
    table["outcome"] = _explain(table, trials, resolve(threshold, trials), settings.metric)

    draws = _draw_scores(table, trials, outcomes, labels, settings)
    for score, own in draws.items():
        ends = interval(own.values).clip(-1, 1) if trial_scores()[score].minus else own.interval()
        table[f"{score}_low"], table[f"{score}_high"] = ends

    clean = draws["clean_accuracy"].values
    minimum = _draw_minimum(threshold, table, clean)
    known = ~np.isnan(clean[0] + minimum[0])
    table["meets_minimum_probability"] = np.where(known, reaches(clean, minimum).mean(0), np.nan)

    def wins(rivals: pd.Index) -> Floats:
        robustness = draws[ranked_by].values[:, rivals]
        if rivals.empty or not known[rivals].all() or np.isnan(robustness[0]).any():
            return np.full(len(rivals), np.nan)
        winners = best(clean[:, rivals], robustness, minimum)
        # Ties share the win: `config_id` says nothing about which is better.
        return np.asarray((winners / winners.sum(1, keepdims=True)).mean(0))

    eligible = table[table["eligible"]]
    table["win_probability"] = np.nan
    for _, family in eligible.groupby("family", observed=True):
        table.loc[family.index, "win_probability"] = wins(family.index)
    distinct = eligible["config_id"].drop_duplicates()  # Two families can share a configuration.
    overall = dict(zip(distinct, wins(distinct.index), strict=True))
    table["overall_probability"] = [overall.get(config_id, np.nan) for config_id in table["config_id"]]
    return table


def _draw_scores(
    table: pd.DataFrame,
    trials: pd.DataFrame,
    outcomes: pd.DataFrame,
    labels: pd.DataFrame,
    settings: Selection,
) -> dict[str, Resamples]:
    groups: list[list[str]] = [[] for _ in range(len(table))]
    done = trials.loc[completed(trials), [*KEY, "trial_id"]].merge(table[KEY].reset_index(), on=KEY)
    for trial_id, position in sorted(zip(done["trial_id"], done["index"], strict=True)):
        groups[position].append(trial_id)
    classes = read_classes(labels, settings.split) if settings.accuracy == "balanced" else None
    outcomes = outcomes[outcomes["split"] == settings.split]
    hits = {}
    for column, metric in trial_scores().items():
        hits[column] = read_hits(outcomes[outcomes["measure"] == metric.measure], groups)
        if metric.minus:  # A measure of its own, because its seed noise is not the difference of theirs.
            other = hits[metric.minus.column]
            hits[column] = {at: own.minus(other[at]) for at, own in hits[column].items() if at in other}
    return draw(hits, len(table), classes)


def _draw_minimum(threshold: Threshold, table: pd.DataFrame, clean: Floats) -> Floats:
    """Z in each draw, as a column."""
    if not threshold.relative:
        return np.full((len(clean), 1), threshold.value)
    seeds = table.loc[(table["family"] == BASELINE) & (table["seeds"] > 0), "seeds"]
    if seeds.empty:
        return np.full((len(clean), 1), np.nan)
    baseline: Floats = np.average(clean[:, seeds.index], axis=1, weights=seeds.to_numpy(), keepdims=True)
    return baseline + threshold.value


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
