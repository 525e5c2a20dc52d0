"""Reading a `trials` table, and averaging it over each configuration's seeds."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.selection.bootstrap import Floats
from raysearch.spec.metrics import trial_scores
from raysearch.store.schemas import MODEL_COLUMNS, TEXT, search_schemas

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
    family_numbers, _ = pd.factorize(trials["family"])
    config_numbers, _ = pd.factorize(trials["config_id"], sort=True)
    keys = config_numbers * len(trials) + family_numbers
    _, first_rows, configuration_of = np.unique(keys, return_index=True, return_inverse=True)

    def total(values: Floats | Flags) -> Floats:
        """From a value for each trial to a sum for each configuration."""
        return np.bincount(configuration_of, values, len(first_rows)).astype(float)

    is_completed = completed(trials)
    scores = {name: np.where(is_completed, floats(trials, name), np.nan) for name in trial_scores()}
    scores["relative_robustness"] = scores["gaussian_accuracy"] - scores["clean_accuracy"]
    rules_out = np.isnan(scores[ranked_by]) | ~allowed(trials)
    columns: dict[str, Any] = {
        "first_row": first_rows,
        "seeds": total(is_completed).astype(int),
        "eligible": total(rules_out) == 0,
    }
    for name, values in scores.items():
        count = total(~np.isnan(values))
        means = total(np.nan_to_num(values)) / np.where(count > 0, count, np.nan)
        squares = total(np.nan_to_num(values - means[configuration_of]) ** 2)
        columns[name] = means
        columns[f"{name}_std"] = np.sqrt(squares / np.where(count > 1, count - 1, np.nan))

    carried = [name for name in ("run", "family", "config_id", "label", *MODEL_COLUMNS) if name in trials]
    carried += setting_columns(trials)
    descriptions = trials[carried].iloc[first_rows].reset_index(drop=True)
    return pd.concat([descriptions, pd.DataFrame(columns)], axis=1)


def in_table_order(rows: pd.DataFrame, table: str, trials: pd.DataFrame) -> pd.DataFrame:
    """Give `rows` the columns of a declared table, and the order they have in `trials`."""
    family, config_id, label, *rest = search_schemas()[table].columns
    columns = [family, config_id, label, *setting_columns(trials), *rest]
    if "run" in trials:
        columns.insert(0, "run")
    if label not in rows:
        rows = rows.assign(label=None)
    rows = rows.sort_values("first_row", ignore_index=True)
    for column, kind in MODEL_COLUMNS.items():
        if kind == TEXT and column not in rows:  # An earlier version's table. `reindex` would give floats.
            rows[column] = pa.nulls(len(rows), TEXT).to_pandas()
    return rows.reindex(columns=columns)
