"""Every table of `results/`, rebuilt from the records."""

import pyarrow as pa

from raysearch.selection import configurations, select
from raysearch.tables.final_rows import add_final_stage
from raysearch.tables.ledger import Ledger, joined
from raysearch.tables.rows import ALL_TABLES, Rows


def build_tables(ledger: Ledger) -> dict[str, pa.Table]:
    rows = Rows(ledger.spec)
    _add_search(rows, ledger)
    add_final_stage(rows, ledger)
    _add_selection(rows, ledger)
    return {name: rows.table(name) for name in ALL_TABLES}


def trials_table(ledger: Ledger) -> pa.Table:
    """`trials` alone, without the cost of the rest."""
    rows = Rows(ledger.spec)
    _add_trials(rows, ledger)
    return rows.table("trials")


def _add_trials(rows: Rows, ledger: Ledger) -> None:
    rows.extend("trials", (entry.trial.configuration.settings | row for entry, row in ledger.rows()))


def _add_search(rows: Rows, ledger: Ledger) -> None:
    _add_trials(rows, ledger)
    split, attack = ledger.spec.selection.split, ledger.wanted.selection_attack
    for (_, trial), row in ledger.rows():
        trial_id, record, subject = row["trial_id"], ledger.record(trial), ledger.subject(trial)
        for epoch in record.epochs if record else ():
            rows.add("epochs", epoch.model_dump(), trial_id=trial_id)
        if subject and (noise := ledger.score(subject, ledger.wanted.for_selection[0])):
            rows.add_noise(trial_id, split, noise)
        if subject and attack:
            rows.add_outcome(trial_id, split, "pgd", "", joined(ledger.shards(subject, attack)))
    for name in dict.fromkeys((split, "test")):
        labels = ledger.labels(name)
        for image, label in enumerate(() if labels is None else labels):
            rows.add("labels", split=name, image=image, label=label)


def _add_selection(rows: Rows, ledger: Ledger) -> None:
    settings = ledger.spec.selection
    trials, outcomes, labels = (rows.table(name).to_pandas() for name in ("trials", "outcomes", "labels"))
    chances = configurations(trials, outcomes, labels, settings)
    rows.extend("configurations", chances.to_dict("records"))
    picks = select(trials, settings.min_clean_accuracy, settings.metric).drop(columns="win_probability")
    wins = chances[["family", "config_id", "win_probability"]]
    rows.extend("selection", picks.merge(wins, on=["family", "config_id"], how="left").to_dict("records"))
