"""The Z rule: the most robust configuration whose clean accuracy reaches Z."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from raysearch.errors import InputError
from raysearch.selection.bootstrap import Floats
from raysearch.selection.trial_table import (
    Flags,
    allowed,
    average,
    completed,
    floats,
    in_table_order,
    without_repeats,
)
from raysearch.spec.metrics import METRICS
from raysearch.spec.search import Selection
from raysearch.spec.threshold import BASELINE, ORIGINAL, Threshold

REQUIRED = ("family", "config_id", "status", "clean_accuracy", "gaussian_accuracy")
TOLERANCE = 1e-9
"""Accuracies this close are equal: far above rounding error, far below one image."""
KEY = ["family", "config_id"]


def reaches(values: Floats, minimum: Floats | float) -> Flags:
    """Which values are at least the minimum, allowing for rounding."""
    return values >= minimum - TOLERANCE


def best(clean: Floats, robustness: Floats, minimum: Floats | float) -> Flags:
    """Mark the rule's pick, and any that tie with it, along the last axis. The arguments broadcast."""
    feasible = reaches(clean, minimum)
    robustness = np.where(feasible, robustness, -np.inf)
    # Where none is feasible all tie at -inf, and clean accuracy decides alone.
    is_most_robust = reaches(robustness, robustness.max(-1, keepdims=True))
    clean = np.where(is_most_robust, clean, -np.inf)
    return reaches(clean, clean.max(-1, keepdims=True))


def pick(candidates: pd.DataFrame, minimum: float, metric: str) -> int:
    """The index label of the rule's pick among configurations that are sorted by `config_id`."""
    clean = candidates["clean_accuracy"].to_numpy()
    robustness = candidates[METRICS[metric].column].to_numpy()
    first_best = best(clean, robustness, minimum).argmax()
    return int(candidates.index[first_best])


def resolve(threshold: Threshold, trials: pd.DataFrame) -> float:
    """Z for a `trials` table. NaN if it is relative to a model that has not been scored."""

    def family(name: str) -> float:
        selecting = without_repeats(trials)
        in_family = np.asarray(selecting["family"].isin([name]))
        scored = selecting[completed(selecting) & in_family]
        if allowed(scored).any():  # A model that is ruled out must not set a Z that no other can reach.
            scored = scored[allowed(scored)]
        accuracies = pd.Series(floats(scored, "clean_accuracy"))
        by_configuration = accuracies.groupby(scored["config_id"].to_numpy()).mean()
        return float(by_configuration.max())

    def original() -> float:
        return float(pd.Series(floats(trials, "original_accuracy")).max())

    return float(threshold.resolve(family=family, original=original))


def select(
    trials: pd.DataFrame,
    min_clean_accuracy: float | str | Threshold = "baseline - 0.5%",
    metric: str | None = None,
) -> pd.DataFrame:
    """Apply the Z rule: in each family, pick the most robust configuration whose clean accuracy reaches Z.

    A configuration is passed over if one of its trials did not complete.

    Args:
        trials: A table such as `results.trials`, with the columns `family`, `config_id`, `status`,
            `clean_accuracy` and `gaussian_accuracy`. Three more are optional. False in `eligible` rules a
            configuration out, True in `repeat` leaves a row out, and each value of `run` is selected alone.
        min_clean_accuracy: Z, such as `0.965`, `"96.5%"`, or below a family, as in `"baseline - 0.5%"`.
        metric: What to rank by. By default that of the run which the table came from, or else `absolute`.

    Returns:
        The `selection` table, with a row for each family. `overall` marks the pick across families.

    Example:
        >>> raysearch.select(results.trials, "baseline - 1%")
    """
    if metric is None:
        metric = getattr(trials, "attrs", {}).get("metric", "absolute")
    try:
        threshold = Threshold.read(min_clean_accuracy)
    except ValueError as error:
        raise InputError(f"min_clean_accuracy {min_clean_accuracy!r} {error}") from None
    _check(trials, metric)
    _check_anchor(trials, threshold)
    if "run" not in trials or trials.empty:
        return _select_run(trials, threshold, metric)
    runs = trials.groupby("run", sort=False, observed=True, dropna=False)
    return pd.concat([_select_run(run, threshold, metric) for _, run in runs], ignore_index=True)


def _check(trials: pd.DataFrame, metric: str) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(f"metric {metric!r} should be one of {', '.join(METRICS)}")
    if not isinstance(trials, pd.DataFrame):
        raise InputError(f"trials should be a DataFrame, such as results.trials, not {type(trials).__name__}")
    if missing := [name for name in REQUIRED if name not in trials]:
        raise InputError(f"trials has no column {', '.join(missing)}; the rule needs {', '.join(REQUIRED)}")
    for name in ("clean_accuracy", "gaussian_accuracy"):
        values = pd.to_numeric(trials[name], errors="coerce").to_numpy(float, na_value=np.nan)
        is_fraction = (values >= 0) & reaches(1 - values, 0)
        if is_fraction.sum() < trials[name].count():
            raise InputError(f"the column {name} should hold fractions from 0 to 1")
    if unnamed := [name for name in ("family", "config_id") if trials[name].hasnans]:
        raise InputError(f"the column {unnamed[0]} should have a value in every row")
    ranked = METRICS[metric]  # A difference is worked out from the required columns.
    is_scored = ranked.minus or not np.isnan(floats(trials, ranked.column)).all()
    if not is_scored and (completed(trials) & allowed(trials)).any():
        change = f"`{ranked.setting}`" if ranked.setting else f"--set selection.metric={metric}"
        raise InputError(f"no trial has a {ranked.column}; run again with {change} to score it")


def _check_anchor(trials: pd.DataFrame, threshold: Threshold) -> None:
    families = list(dict.fromkeys(trials["family"]))
    if threshold.relative and threshold.anchor not in (BASELINE, ORIGINAL, *families):
        advice = f"should be an accuracy, or relative to a family: {', '.join(map(str, families))}"
        raise InputError(f"min_clean_accuracy {threshold.anchor!r} {advice}")


def select_so_far(trials: pd.DataFrame, settings: Selection) -> pd.DataFrame:
    """`select` under a spec's settings. It is empty while Z's family has no trial in the table."""
    return _select_run(trials, settings.min_clean_accuracy, settings.metric)


def ranking(trials: pd.DataFrame, settings: Selection, family: str) -> Iterator[str]:
    """The `config_id` of a family's pick, then of the pick among the rest, and so on."""
    minimum = resolve(settings.min_clean_accuracy, trials)
    table = average(trials, METRICS[settings.metric].column)
    candidates = table[table["eligible"] & (table["family"] == family)]
    while len(candidates) and not np.isnan(minimum):
        picked = pick(candidates, minimum, settings.metric)
        yield str(candidates.loc[picked, "config_id"])
        candidates = candidates.drop(picked)


def _select_run(trials: pd.DataFrame, threshold: Threshold, metric: str) -> pd.DataFrame:
    trials = without_repeats(trials)
    minimum = resolve(threshold, trials)
    table = average(trials, METRICS[metric].column)
    candidates = table[table["eligible"] & ~np.isnan(minimum)]
    families = candidates.groupby("family", observed=True)
    picked = [pick(family, minimum, metric) for _, family in families]
    picks = table.loc[sorted(picked)]
    winner = pick(picks, minimum, metric) if picked else -1
    picks = picks.assign(
        min_clean_accuracy=minimum,
        meets_minimum=reaches(picks["clean_accuracy"].to_numpy(), minimum),
        overall=picks.index == winner,
    )
    return in_table_order(picks, "selection", trials)
