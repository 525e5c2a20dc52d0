"""The commands that take a model out of a run."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from raysearch.api.results import Run
from raysearch.cli.views import warn_of
from raysearch.errors import ExportWarning, InputError
from raysearch.results.lookup import Original, find_model
from raysearch.results.run_state import RunState
from raysearch.spec.trial import Trial
from raysearch.store.description import description_file, private_file


def export_pick(run: str, family: str | None, trial: str | None, to: Path, *, force: bool) -> None:
    with _chosen(run, family, trial) as (state, name):
        from raysearch.api.models import export

        export(state, name, to, force=force)
    found = find_model(state, name)
    verdict = Run(run).verdict
    print(f"Wrote {to}: {_describe(state, found)}.")
    print(f"Verdict: {verdict['headline']}.")
    if verdict["trial_id"] not in (None, found.trial_id):
        print("That is another model, which this command writes without --family and --trial.")
    if to.suffix.lower() != ".pt2":
        inside = "inside it, and " if to.suffix.lower() == ".onnx" else ""
        print(f"Its classes and preprocessing are {inside}in {description_file(str(to))}.")
    if Path(private := private_file(str(to))).exists():
        print(f"{private} tells which images it learnt from. Audits use it; do not publish it.")


def _describe(state: RunState, trial: Trial) -> str:
    if isinstance(trial, Original):
        return "the original"
    family = next(family for family, other in state.entries() if other.trial_id == trial.trial_id)
    label = state.spec.label(trial.configuration)
    settings = "" if label in ("", family) else f" ({label})"
    return f"trial {trial.trial_id} of {family}{settings}, seed {trial.seed}"


def print_predictions(run: str, family: str | None, trial: str | None, paths: list[Path]) -> bool:
    """Returns whether every image could be read."""
    unreadable: list[str] = []
    with _chosen(run, family, trial) as (state, name):
        from raysearch.api.models import image_files, write_predictions

        with own_stdout() as stdout:
            write_predictions(state, name, image_files(paths), stdout, unreadable.append)
    for sentence in sorted(unreadable):
        print(f"Warning: {sentence}", file=sys.stderr)
    return not unreadable


@contextlib.contextmanager
def own_stdout() -> Iterator[TextIO]:
    """Standard output for the caller alone. What the user's code prints, from C too, goes to stderr."""
    stdout, encoding = sys.stdout, sys.stdout.encoding
    with contextlib.redirect_stdout(sys.stderr):
        if stdout is not sys.__stdout__:
            yield stdout
            return
        with open(os.dup(1), "w", encoding=encoding, errors="replace") as own:
            os.dup2(2, 1)
            try:
                yield own
            finally:
                os.dup2(own.fileno(), 1)


@contextlib.contextmanager
def _chosen(run: str, family: str | None, trial: str | None) -> Iterator[tuple[RunState, str]]:
    """The run, and the name of the model. Warnings become plain lines."""
    if family is not None and trial is not None:
        raise InputError("Give either --family NAME or --trial ID.")
    saved = Run(run)
    warn_of(saved.unfinished)
    with warnings.catch_warnings(record=True, action="always", category=ExportWarning) as caught:
        yield saved.state, family or trial or saved.shipped
    for warning in caught:
        if issubclass(warning.category, ExportWarning):
            print(f"Warning: {warning.message}", file=sys.stderr)
