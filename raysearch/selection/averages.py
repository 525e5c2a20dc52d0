"""From one row per trial to one row per configuration."""

import numpy as np
import pandas as pd

from raysearch.store.schemas import SCORES, TABLES

KEY = ["family", "config_id"]


def completed(trials: pd.DataFrame) -> pd.Series:
    """Which trials finished training and have been scored."""
    scored = trials["clean_accuracy"].notna() & trials["gaussian_accuracy"].notna()
    return trials["status"].isin(["completed"]) & scored


def setting_columns(trials: pd.DataFrame) -> list[str]:
    declared = {"run", *TABLES["trials"].columns, *TABLES["selection"].columns}
    return [name for name in trials.columns if name not in declared]


def average(trials: pd.DataFrame, ranked_by: str) -> pd.DataFrame:
    """Each configuration's settings, `seeds`, `eligible`, and the scores' means and `_std`.

    Only completed trials count. Rows are sorted by `config_id`, the order in which the rule breaks ties.
    """
    trials = trials.reset_index(drop=True)
    done = completed(trials)
    scores = trials.reindex(columns=list(SCORES)).astype(float).where(done, axis=0)
    scores["relative_robustness"] = scores["gaussian_accuracy"] - scores["clean_accuracy"]
    usable = scores[ranked_by].notna()
    if "eligible" in trials:
        usable &= trials["eligible"].astype("boolean").fillna(True).astype(bool)

    group = trials.groupby(KEY, sort=False, observed=True, dropna=False).ngroup()
    carried = [name for name in ("run", *KEY, "label") if name in trials] + setting_columns(trials)
    parts = [
        trials.loc[~group.duplicated(), carried].reset_index(drop=True),
        done.groupby(group).sum().astype(int).rename("seeds"),
        usable.groupby(group).all().rename("eligible"),
        scores.groupby(group).mean(),
        scores.groupby(group).std().add_suffix("_std"),
    ]
    table = pd.concat(parts, axis=1)
    ids = np.array(table["config_id"].tolist())
    return table.iloc[ids.argsort(kind="stable")].reset_index(drop=True)


def in_table_order(rows: pd.DataFrame, table: str, trials: pd.DataFrame) -> pd.DataFrame:
    """Give `rows` the columns of a declared table, and the order they have in `trials`."""
    family, config_id, label, *rest = TABLES[table].columns
    run = ["run"] if "run" in trials else []
    rows = trials[KEY].drop_duplicates().merge(rows, on=KEY)
    if label not in rows:
        rows[label] = None
    return rows.reindex(columns=[*run, family, config_id, label, *setting_columns(trials), *rest])
