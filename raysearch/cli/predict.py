"""The command that applies a run's model to new images."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from raysearch.cli.options import Family, RunFolder, TrialId
from raysearch.cli.stdout import reserved_stdout


def predict(
    run: RunFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER…")],
    family: Family = None,
    trial: TrialId = None,
) -> None:
    """Label image files as CSV, or find their boxes as COCO JSON: by default, with the verdict's model."""
    from raysearch.cli.chosen_model import chosen_model

    unreadable: list[str] = []
    with chosen_model(run, family, trial) as (state, name):
        from raysearch.api.models import image_files, write_predictions

        with reserved_stdout() as stdout:
            write_predictions(state, name, image_files(images), stdout, unreadable.append)
    for sentence in sorted(unreadable):
        print(f"Warning: {sentence}", file=sys.stderr)
    if unreadable:
        raise typer.Exit(1)
