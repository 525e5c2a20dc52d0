"""The `configurations` table: each one's intervals, its probability of winning, and why it won or lost."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from raysearch.selection.bootstrap import DRAWS, Floats, Resamples, interval, resample
from raysearch.selection.outcomes import Hits, read_classes, read_groups, read_hits, read_seeds
from raysearch.selection.rule import KEY, best, pick, reaches, resolve
from raysearch.selection.trial_table import average, completed, in_table_order, without_repeats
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
    table = bootstrap_configurations(trials, outcomes, labels, settings)
    return in_table_order(table, "configurations", trials)


def bootstrap_configurations(
    trials: pd.DataFrame, outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection
) -> pd.DataFrame:
    """The columns of `configurations`, with `eligible` and `overall_probability`, sorted by `config_id`."""
    threshold = settings.min_clean_accuracy
    ranked_by = METRICS[settings.metric].column
    trials = without_repeats(trials)
    table = average(trials, ranked_by)
    table["outcome"] = _explain(table, trials, resolve(threshold, trials), settings.metric)

    kept = {}
    for metric, draws in _draw_scores(table, trials, outcomes, labels, settings):
        low, high = interval(draws.values).clip(-1, 1) if metric.minus else draws.interval()
        table[f"{metric.column}_low"] = low
        table[f"{metric.column}_high"] = high
        if metric.column in ("clean_accuracy", ranked_by):
            kept[metric.column] = draws.values
        del draws  # Or they would stay in memory while the next score is drawn.

    clean = kept["clean_accuracy"]
    robustness = kept[ranked_by]
    minimum = threshold.resolve(
        family=lambda name: _draw_family(table, clean, name),
        original=lambda: _draw_original(outcomes, labels, settings),
    )
    minimum = np.broadcast_to(minimum, (DRAWS, 1))
    is_known = ~np.isnan(clean[0] + minimum[0])
    table["meets_minimum_probability"] = np.where(is_known, reaches(clean, minimum).mean(0), np.nan)

    eligible = table[table["eligible"]]
    table["win_probability"] = np.nan
    for _, family in eligible.groupby("family", observed=True):
        table.loc[family.index, "win_probability"] = _win_shares(family.index, clean, robustness, minimum)
    config_ids = eligible["config_id"].drop_duplicates()  # Two families can share a configuration.
    shares = _win_shares(config_ids.index, clean, robustness, minimum)
    overall = dict(zip(config_ids, shares, strict=True))
    table["overall_probability"] = [overall.get(config_id, np.nan) for config_id in table["config_id"]]
    return table


def _win_shares(candidates: pd.Index, clean: Floats, robustness: Floats, minimum: Floats) -> Floats:
    """The share of the draws in which the rule picks each of these columns. NaN if any lacks a score.

    `clean` and `robustness` are DRAWS × configurations, and `minimum` is Z in each draw, as a column.
    """
    first_draw = clean[0, candidates] + robustness[0, candidates] + minimum[0]
    if candidates.empty or np.isnan(first_draw).any():
        return np.full(len(candidates), np.nan)
    wins = np.zeros(len(candidates))
    for rows in np.split(np.arange(DRAWS), BLOCKS):
        cells = np.ix_(rows, candidates)
        winners = best(clean[cells], robustness[cells], minimum[rows])
        # Ties share the win: `config_id` says nothing about which is better.
        wins += (winners / winners.sum(1, keepdims=True)).sum(0)
    return wins / DRAWS


def _draw_scores(
    table: pd.DataFrame,
    trials: pd.DataFrame,
    outcomes: pd.DataFrame,
    labels: pd.DataFrame,
    settings: Selection,
) -> Iterator[tuple[Metric, Resamples]]:
    """One score at a time, since each takes 16 KB per configuration."""
    trial_ids: list[list[str]] = [[] for _ in range(len(table))]
    done = trials.loc[completed(trials), [*KEY, "trial_id"]].merge(table[KEY].reset_index(), on=KEY)
    for trial_id, position in sorted(zip(done["trial_id"], done["index"], strict=True)):
        trial_ids[position].append(trial_id)
    seeds = read_seeds(trials)

    def hits_of(metric: Metric) -> dict[int, Hits]:
        rows = _rows_of(outcomes, metric.split or settings.split, metric.measure)
        hits = read_hits(rows, trial_ids, seeds)
        if not metric.minus:
            return hits
        # A difference is a measure in itself, because its seed noise is not the difference of theirs.
        subtracted = hits_of(metric.minus)
        return {at: hits.pop(at).minus(subtracted[at]) for at in list(hits) if at in subtracted}

    def draws_of(metric: Metric) -> Resamples:
        draws = _resample(hits_of(metric), len(table), labels, settings, metric.split)
        if (
            settings.accuracy == "balanced" or metric.minus
        ):  # For a plain accuracy, Wilson's interval does this.
            draws.allow_for_unseen(draws.resting_on_few())
        return draws

    for metric in trial_scores().values():
        yield metric, draws_of(metric)


def _rows_of(outcomes: pd.DataFrame, split: str, measure: str) -> pd.DataFrame:
    return outcomes[(outcomes["split"] == split) & (outcomes["measure"] == measure)]


def _resample(
    hits: dict[int, Hits],
    columns: int,
    labels: pd.DataFrame,
    settings: Selection,
    other_split: str | None = None,
) -> Resamples:
    """One measure, on the images of `selection.split` unless it has another split."""
    split = other_split or settings.split
    classes = read_classes(labels, split) if settings.accuracy == "balanced" else None
    stream = 1 if other_split else 0  # Other images are drawn apart.
    (draws,) = resample({split: hits}, columns, classes, read_groups(labels, split), stream=stream).values()
    return draws


def _draw_original(outcomes: pd.DataFrame, labels: pd.DataFrame, settings: Selection) -> Floats:
    """Its clean accuracy on the images of each draw, as a column."""
    hits = read_hits(_rows_of(outcomes, settings.split, "clean"), [[ORIGINAL]])
    return _resample(hits, 1, labels, settings).values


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
    """Each configuration's `outcome`: why it won or lost."""
    outcome = pd.Series("ineligible", index=table.index, dtype=object)
    keys = pd.MultiIndex.from_frame(table[KEY])
    for status in STOPPED:
        stopped = pd.MultiIndex.from_frame(trials.loc[trials["status"] == status, KEY])
        outcome[keys.isin(stopped)] = status
    if np.isnan(minimum):
        return outcome.mask(table["eligible"], "no_baseline")
    for _, family in table[table["eligible"]].groupby("family", observed=True):
        winner = pick(family, minimum, metric)
        robustness = family[METRICS[metric].column]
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
