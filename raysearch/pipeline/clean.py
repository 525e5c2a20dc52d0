"""Freeing the disk of weights that were not picked. Records, tables and the report stay."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from raysearch.errors import InputError
from raysearch.evaluation.kinds.pictures import SamplesEvaluation
from raysearch.evaluation.models import score_key
from raysearch.results.finalists import former_finalists
from raysearch.results.progress import Progress
from raysearch.results.run_state import RunState
from raysearch.store.folder import Folder
from raysearch.store.layout import CHECKPOINT, CLEANED, WEIGHTS, trial_file
from raysearch.store.lease import hold_lease
from raysearch.store.record_store import Records


@dataclass(frozen=True)
class Cleaning:
    """What `raysearch clean` removes and keeps."""

    files: dict[str, int]
    """What goes, with its size in bytes."""
    kept: int
    """How many trials keep their weights."""


def clean(folder: Folder, announce: Callable[[Cleaning], None], *, dry_run: bool) -> None:
    """Tell `announce` what will go and then, unless this is a `dry_run`, remove it."""
    # Before the lease, which must not be left in a folder that is no run.
    cleaning = _plan(RunState.open(folder))
    if dry_run:
        announce(cleaning)
        return
    with hold_lease(folder):
        cleaning = _plan(RunState.open(folder))
        announce(cleaning)
        for path in map(PurePosixPath, cleaning.files):
            if path.name == WEIGHTS:  # First, so that a kill leaves nothing that looks like damage.
                folder.write(trial_file(path.parent.name, CLEANED), b"")
            folder.delete(str(path))


def _plan(state: RunState) -> Cleaning:
    if Progress.of(state, {}).left or (state.spec.spaces and state.picks().empty):
        raise InputError(
            f"The picks of {state.folder} are not known yet. Finish it with `raysearch run` first."
        )
    finalists = state.finalists() + former_finalists(state)
    kept = {model.evaluated.trial_id for model in finalists if model.evaluated.trial_id}
    kept |= _ever_picked(state.records)

    files = {}
    for name, size in state.folder.sizes("trials").items():
        path = PurePosixPath(name)
        if path.name in (WEIGHTS, CHECKPOINT) and path.parent.name not in kept:
            files[name] = size
    kept_records = [record for record in state.records.trials() if record.trial_id in kept]
    kept_backbones = {record.backbone.file for record in kept_records if record.backbone}
    for name, size in state.folder.sizes("backbones").items():
        if name not in kept_backbones:
            files[name] = size
    return Cleaning(files, len(kept))


def _ever_picked(records: Records) -> set[str]:
    """Every seed of what any search in the folder picked, whatever its settings and data were.

    The final stage draws samples of each pick and of nothing else, so that record marks a pick.
    """
    trials = records.trials()
    picked = set()
    for trial in trials:
        threat_model = str(trial.settings.get("train_balance_threat_model") or "input")
        scores = records.scores_of(score_key(trial.weights, threat_model)) if trial.weights else []
        if any(score.kind == SamplesEvaluation.kind for score in scores):
            picked.add(trial.config_id)
    return {trial.trial_id for trial in trials if trial.config_id in picked and trial.weights}
