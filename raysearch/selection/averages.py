"""From one row per trial to one row per configuration."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.spec.metrics import trial_scores
from raysearch.statistics.bootstrap import Floats
from raysearch.store.schemas import search_schemas

KEY = ["family", "config_id"]

Flags = NDArray[np.bool_]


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
    carried = [name for name in ("run", *KEY, "label") if name in trials] + setting_columns(trials)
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
