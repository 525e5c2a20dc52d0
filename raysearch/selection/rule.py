"""The Z rule: the most robust configuration whose clean accuracy reaches Z."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.errors import InputError
from raysearch.selection.bootstrap import Floats
from raysearch.spec.metrics import METRICS, trial_scores
from raysearch.spec.search import Selection
from raysearch.spec.threshold import BASELINE, ORIGINAL, Threshold
from raysearch.store.schemas import MODEL_COLUMNS, search_schemas

REQUIRED = ("family", "config_id", "status", "clean_accuracy", "gaussian_accuracy")
TOLERANCE = 1e-9
"""Accuracies this close are equal: far above rounding error, far below one image."""
KEY = ["family", "config_id"]

Flags = NDArray[np.bool_]


def reaches(values: Floats, minimum: Floats | float) -> Flags:
    """Which values are at least the minimum, allowing for rounding."""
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
    """Z for a `trials` table. NaN if it is relative to a model that has not been scored."""

    def family(name: str) -> float:
        selecting = without_repeats(trials)
        own = selecting[completed(selecting) & np.asarray(selecting["family"].isin([name]))]
        if allowed(own).any():  # A model that is ruled out must not set a Z that no other can reach.
            own = own[allowed(own)]
        accuracies = pd.Series(floats(own, "clean_accuracy"))
        return float(accuracies.groupby(own["config_id"].to_numpy()).mean().max())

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
        if ((values >= 0) & reaches(1 - values, 0)).sum() < trials[name].count():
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
    picks = table.loc[sorted(pick(family, minimum, metric) for _, family in families)]
    picks = picks.assign(
        min_clean_accuracy=minimum,
        meets_minimum=reaches(picks["clean_accuracy"].to_numpy(), minimum),
        overall=picks.index == (pick(picks, minimum, metric) if len(picks) else -1),
    )
    return in_table_order(picks, "selection", trials)


def floats(trials: pd.DataFrame, column: str) -> Floats:
    """A column with NaN for null, or all NaN if it is absent."""
    if column not in trials:
        return np.full(len(trials), np.nan)
    return np.asarray(trials[column].to_numpy(float, na_value=np.nan))


def completed(trials: pd.DataFrame) -> Flags:
    """Which trials finished training and have been scored."""
    scored = ~np.isnan(floats(trials, "clean_accuracy") + floats(trials, "gaussian_accuracy"))
    return np.asarray(trials["status"].isin(["completed"]) & scored)


def allowed(trials: pd.DataFrame) -> Flags:
    """False where the optional column `eligible` is."""
    return np.asarray(floats(trials, "eligible") != 0)


def without_repeats(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials that select. Repeats are trained after the choice, to test it."""
    return trials[floats(trials, "repeat") != 1].reset_index(drop=True)


def setting_columns(trials: pd.DataFrame) -> list[str]:
    schemas = search_schemas()
    declared = {"run", *schemas["trials"].columns, *schemas["selection"].columns}
    return [name for name in trials.columns if name not in declared]


def average(trials: pd.DataFrame, ranked_by: str) -> pd.DataFrame:
    """Each configuration's settings, `seeds`, `eligible`, and the scores' means and `_std`.

    Only completed trials count. Rows are sorted by `config_id`, the order in which the rule breaks ties,
    and `first_row` is where each first appears in `trials`.
    """
    family, config_id = (pd.factorize(trials[name], sort=name == "config_id")[0] for name in KEY)
    _, first, group = np.unique(config_id * len(trials) + family, return_index=True, return_inverse=True)

    def total(values: Floats | Flags) -> Floats:
        return np.bincount(group, values, len(first)).astype(float)

    done = completed(trials)
    scores = {name: np.where(done, floats(trials, name), np.nan) for name in trial_scores()}
    scores["relative_robustness"] = scores["gaussian_accuracy"] - scores["clean_accuracy"]
    columns: dict[str, Any] = {"first_row": first, "seeds": total(done).astype(int)}
    columns["eligible"] = total(np.isnan(scores[ranked_by]) | ~allowed(trials)) == 0
    for name, values in scores.items():
        count = total(~np.isnan(values))
        columns[name] = total(np.nan_to_num(values)) / np.where(count > 0, count, np.nan)
        squares = total(np.nan_to_num(values - columns[name][group]) ** 2)
        columns[f"{name}_std"] = np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
    carried = [name for name in ("run", *KEY, "label", *MODEL_COLUMNS) if name in trials] + setting_columns(
        trials
    )
    return pd.concat([trials[carried].iloc[first].reset_index(drop=True), pd.DataFrame(columns)], axis=1)


def in_table_order(rows: pd.DataFrame, table: str, trials: pd.DataFrame) -> pd.DataFrame:
    """Give `rows` the columns of a declared table, and the order they have in `trials`."""
    family, config_id, label, *rest = search_schemas()[table].columns
    columns = [
        *(["run"] if "run" in trials else []),
        family,
        config_id,
        label,
        *setting_columns(trials),
        *rest,
    ]
    rows = rows if label in rows else rows.assign(label=None)
    return rows.sort_values("first_row", ignore_index=True).reindex(columns=columns)
