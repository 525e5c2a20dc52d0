"""The rows of the `trials` table, which is all that the Z rule reads."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from raysearch.results.families import FamilyTrial
from raysearch.spec.metrics import trial_scores

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState

Row = dict[str, Any]


def trial_row(state: "RunState", entry: FamilyTrial) -> Row | None:
    """None until the trial has ended and, if it completed, has been scored."""
    trial = entry.trial
    record = state.record(trial)
    if record is None:
        return None
    scores = state.selection_scores(trial)
    if scores is None:
        if record.status == "completed":
            return None
        scores = dict.fromkeys(trial_scores(), math.nan)
    start = state.starts.of(trial)
    return {
        "trial_id": record.trial_id,
        "family": entry.family,
        "config_id": trial.config_id,
        "label": state.spec.label(trial.configuration),
        "seed": trial.seed,
        "status": record.status,
        "split": state.spec.selection.split,
        **scores,
        "train_seconds": sum(epoch.seconds for epoch in record.epochs),
        "device": record.device,
        "node": record.node,
        "precision": record.precision,
        "error": record.error,
        "start_id": start.start_id if start else None,
        "original_accuracy": state.original_accuracy(),
        "repeat": state.is_repeat(trial),
    }


def rows_with_eligibility(
    state: "RunState", confirmed: list[FamilyTrial]
) -> Iterator[tuple[FamilyTrial, Row]]:
    """Each trial that has a row. If any trials are `confirmed`, only their configurations can be picked."""
    leaders = {(family, trial.config_id) for family, trial in confirmed}
    lacking_a_seed = set()
    ended = []
    for entry in state.entries():
        row = trial_row(state, entry)
        if row is not None:
            ended.append((entry, row))
        elif not state.is_repeat(entry.trial):
            lacking_a_seed.add((entry.family, entry.trial.config_id))

    for entry, row in ended:
        family, trial = entry
        key = (family, trial.config_id)
        if state.families[family].rules_out(trial.config_id) or key in lacking_a_seed:
            row["eligible"] = False
        elif leaders:
            row["eligible"] = key in leaders
        else:
            row["eligible"] = True
        yield entry, row
