"""Freeing the disk of weights that were not picked. Records, tables and the report stay."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from raysearch.errors import InputError
from raysearch.state import Progress, RunState
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease
from raysearch.store.records import CHECKPOINT, CLEANED, WEIGHTS, trial_file


@dataclass(frozen=True)
class Cleaning:
    files: dict[str, int]
    """What goes, with its size in bytes."""
    kept: int
    """How many trials keep their weights."""


def clean(folder: Folder, announce: Callable[[Cleaning], None], *, dry_run: bool) -> None:
    cleaning = _plan(
        RunState.open(folder)
    )  # Before the lease, which must not be left in a folder that is no run.
    if dry_run:
        return announce(cleaning)
    with hold_lease(folder):
        announce(cleaning := _plan(RunState.open(folder)))
        for path in map(PurePosixPath, cleaning.files):
            if path.name == WEIGHTS:  # First, so that a kill leaves nothing that looks like damage.
                folder.write(trial_file(path.parent.name, CLEANED), b"")
            folder.delete(str(path))


def _plan(state: RunState) -> Cleaning:
    if Progress.of(state, {}).left or (state.picks().empty and not state.spec.is_audit):
        raise InputError(
            f"The picks of {state.folder} are not known yet. Finish it with `raysearch run` first."
        )
    kept = {model.subject.trial_id for model in state.finalists()} - {None}
    files = {
        name: size
        for name, size in state.folder.sizes("trials").items()
        if (path := PurePosixPath(name)).name in (WEIGHTS, CHECKPOINT) and path.parent.name not in kept
    }
    return Cleaning(files, len(kept))
