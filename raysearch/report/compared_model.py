"""A model as the report compares it: all the seeds of one configuration, or a model that the user gave."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.configurations import configuration_of
from raysearch.spec import Configuration, Spec
from raysearch.store.manifest import Manifest


@dataclass(frozen=True)
class ComparedModel:
    """A pick, the baseline or a reference, with all its seeds."""

    family: str
    label: str
    trial_ids: list[str]
    """The one that ships comes first. A model that no seed changes has only that one."""
    evaluated: list[str]
    """Those of its trials that have been through the final stage."""
    pick: Any = None
    """Its row of `ReportData.picks`, if it has one."""
    reference: bool = False
    configuration: Configuration | None = None
    """None for a model that was trained elsewhere."""
    depends_on_seed: bool = False

    @property
    def shipped(self) -> str:
        """The trial that stands for it: the lowest seed of those that selected. No test figure chooses it."""
        return self.trial_ids[0]

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Its rows of any table that has a `trial_id`."""
        trial_rows = table[table["trial_id"].isin(self.trial_ids)]
        if "family" not in trial_rows:
            return trial_rows
        return trial_rows[trial_rows["family"] == self.family]  # Two families can share a trial.


def reference_model(row: Any) -> ComparedModel:
    """From its row of `summary`."""
    evaluated = [row.trial_id] if pd.notna(row.test_accuracy) else []
    return ComparedModel(row.family, wording.label(row), [row.trial_id], evaluated, reference=True)


def trained_model(
    spec: Spec, manifest: Manifest, tables: Mapping[str, pd.DataFrame], family: str, config_id: str
) -> ComparedModel:
    """From one configuration's rows of `trials`."""
    trials = tables["trials"]
    rows = trials[(trials["family"] == family) & (trials["config_id"] == config_id)]
    rows = rows.sort_values([column for column in ("repeat", "seed") if column in rows])
    shorter_side = min(manifest.data.shape[1:])
    configuration = configuration_of(dict(rows.iloc[0]), spec, shorter_side)

    trial_ids = list(rows["trial_id"])
    depends_on_seed = manifest.depends_on_seed(configuration)
    if depends_on_seed and configuration.is_plain_probe:  # Earlier formats did not record it.
        depends_on_seed = not _are_identical(trial_ids, tables["outcomes"])
    if not depends_on_seed:
        trial_ids = trial_ids[:1]

    summary = tables["summary"]
    is_tested = (summary["family"] == family) & summary["test_accuracy"].notna()
    tested_ids = set(summary.loc[is_tested, "trial_id"])
    return ComparedModel(
        family=family,
        label=wording.label(next(rows.itertuples())),
        trial_ids=trial_ids,
        evaluated=[trial_id for trial_id in trial_ids if trial_id in tested_ids],
        configuration=configuration,
        depends_on_seed=depends_on_seed,
    )


def _are_identical(trial_ids: list[str], outcomes: pd.DataFrame) -> bool:
    """Whether these are several trials, which were all right on the very same images."""
    outcomes = outcomes[outcomes["trial_id"].isin(trial_ids)]
    if len(trial_ids) == 1 or outcomes["trial_id"].nunique() < len(trial_ids):
        return False
    distinct_answers = outcomes.groupby(["split", "measure", "cell"])["bits"].nunique()
    return bool(distinct_answers.max() == 1)
