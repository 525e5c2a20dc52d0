"""The model of a run that `--family` or `--trial` names."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

from raysearch.api.results import Run
from raysearch.cli.views import warn_of
from raysearch.errors import ExportWarning, InputError
from raysearch.results.run_state import RunState


@contextlib.contextmanager
def chosen_model(run: str, family: str | None, trial: str | None) -> Iterator[tuple[RunState, str]]:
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
