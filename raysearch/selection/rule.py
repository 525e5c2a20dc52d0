"""The Z rule: the most robust configuration whose clean accuracy reaches Z."""

import numpy as np
import pandas as pd

from raysearch.errors import InputError
from raysearch.selection.averages import (
    Flags,
    allowed,
    average,
    completed,
    floats,
    in_table_order,
    without_repeats,
)
from raysearch.spec import BASELINE, ORIGINAL
from raysearch.spec.metrics import METRICS
from raysearch.spec.values import Threshold
from raysearch.statistics.bootstrap import Floats

REQUIRED = ("family", "config_id", "status", "clean_accuracy", "gaussian_accuracy")
TOLERANCE = 1e-9
"""Accuracies this close are equal: far above rounding error, far below one image."""


def reaches(values: Floats, minimum: Floats | float) -> Flags:
    return values >= minimum - TOLERANCE


def best(clean: Floats, robustness: Floats, minimum: Floats | float) -> Flags:
    """Mark the rule's pick, and any that tie with it, along the last axis. The arguments broadcast."""
    feasible = reaches(clean, minimum)
    robustness = np.where(feasible, robustness, -np.inf)
    # Where none is feasible all tie at -inf, and clean accuracy decides alone.
    clean = np.where(reaches(robustness, robustness.max(-1, keepdims=True)), clean, -np.inf)
    return reaches(clean, clean.max(-1, keepdims=True))


def pick(candidates: pd.DataFrame, minimum: float, metric: str) -> int:
    """The index label of the rule's pick among configurations that are sorted by `config_id`."""
    clean, robustness = candidates["clean_accuracy"].to_numpy(), candidates[METRICS[metric].column].to_numpy()
    return int(candidates.index[best(clean, robustness, minimum).argmax()])


def resolve(threshold: Threshold, trials: pd.DataFrame) -> float:
    """Z as an accuracy. NaN if it is relative to a baseline, or an original, that has not been scored."""
    if not threshold.relative:
        return threshold.value
    if threshold.anchor == ORIGINAL:
        return float(pd.Series(floats(trials, "original_accuracy")).max()) + threshold.value
    trials = without_repeats(trials)
    baseline = floats(trials, "clean_accuracy")[
        completed(trials) & np.asarray(trials["family"].isin([BASELINE]))
    ]
    return float(baseline.mean()) + threshold.value if len(baseline) else np.nan


def select(
    trials: pd.DataFrame, min_clean_accuracy: float | str = "baseline - 0.5%", metric: str | None = None
) -> pd.DataFrame:
    """Pick one configuration per family, and return the `selection` table.

    `trials` needs the columns `family config_id status clean_accuracy gaussian_accuracy`. A configuration
    is passed over if one of its trials did not complete, or is False in the optional column `eligible`.
    Rows that are True in the optional column `repeat` take no part. With a `run` column, each run is selected
    on its own. `metric` is by default that of the run which the table came from, or else `absolute`.
    """
    if metric is None:
        metric = getattr(trials, "attrs", {}).get("metric", "absolute")
    try:
        threshold = Threshold.read(min_clean_accuracy)
    except ValueError as error:
        raise InputError(f"min_clean_accuracy {min_clean_accuracy!r} {error}") from None
    _check(trials, metric)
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
        if ((values >= 0) & reaches(1 - values, 0)).sum() < trials[name].count():
            raise InputError(f"the column {name} should hold fractions from 0 to 1")
    if unnamed := [name for name in ("family", "config_id") if trials[name].hasnans]:
        raise InputError(f"the column {unnamed[0]} should have a value in every row")
    ranked = METRICS[metric]  # A difference is worked out from the required columns.
    is_scored = ranked.minus or not np.isnan(floats(trials, ranked.column)).all()
    if not is_scored and (completed(trials) & allowed(trials)).any():
        change = f"`{ranked.setting}`" if ranked.setting else f"--set selection.metric={metric}"
        raise InputError(f"no trial has a {ranked.column}; run again with {change} to score it")


def _select_run(trials: pd.DataFrame, threshold: Threshold, metric: str) -> pd.DataFrame:
    trials = without_repeats(trials)
    minimum = resolve(threshold, trials)
    table = average(trials, METRICS[metric].column)
    candidates = table[table["eligible"] & ~np.isnan(minimum)]
    families = candidates.groupby("family", observed=True)
    picks = table.loc[sorted(pick(family, minimum, metric) for _, family in families)]
    picks = picks.assign(
        min_clean_accuracy=minimum,
        meets_minimum=reaches(picks["clean_accuracy"].to_numpy(), minimum),
        overall=picks.index == (pick(picks, minimum, metric) if len(picks) else -1),
    )
    return in_table_order(picks, "selection", trials)
