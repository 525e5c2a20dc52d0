"""The command that writes a model for use without raysearch."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from raysearch.cli.options import Family, RunFolder, TrialId
from raysearch.errors import InputError

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState
    from raysearch.spec.trial import Trial

TITLES = {
    "test_accuracy": "Clean accuracy",
    "test_gaussian_accuracy": "Gaussian accuracy",
    "corruption_accuracy": "Corruption accuracy",
    "shifted_accuracy": "Accuracy on the shifted sets",
}
"""By a measure's name in the verdict's JSON."""


def export(
    run: RunFolder,
    to: Annotated[Path, Option(metavar="FILE", help="Ends in .pt2, .onnx, .safetensors or .pth.")],
    family: Family = None,
    trial: TrialId = None,
    force: Annotated[bool, Option("--force", help="Replace a file that is there.")] = False,
    int8: Annotated[
        bool, Option("--int8", help="Quantise an ONNX file to 8 bits. Exit 3 if that loses too much.")
    ] = False,
    max_loss: Annotated[
        str | None,
        Option(metavar="SHARE", help="The validation accuracy that --int8 may lose. By default 2%."),
    ] = None,
) -> None:
    """Write a model for use without raysearch: by default, the one that the verdict names."""
    from raysearch.cli.chosen_model import chosen_model

    if max_loss is not None and not int8:
        raise InputError("--max-loss is a setting of --int8.")
    with chosen_model(run, family, trial) as (state, name):
        if int8:
            _export_int8(state, name, to, max_loss, force)
        else:
            from raysearch.api import models

            models.export(state, name, to, force=force)
    _show_export(run, state, name, to)


def _export_int8(state: "RunState", name: str, to: Path, max_loss: str | None, force: bool) -> None:
    from raysearch.api.int8 import export_int8
    from raysearch.cli.live import LiveWatcher

    with LiveWatcher() as watcher:
        written = export_int8(state, name, to, max_loss=max_loss, force=force, watcher=watcher)
    share = written.size_mb / written.float_size_mb
    print(f"Size: {written.size_mb:g} MB, {share:.0%} of the float file's {written.float_size_mb:g} MB.")
    print(f"Latency in onnxruntime: {written.latency_ms:g} ms, against {written.float_latency_ms:g} ms.")
    print("On the test images, with the paired difference from the float model and its 95% interval:")
    for column, measure in written.measures.items():
        print(f"  {TITLES.get(column, column)}: {_figures(measure)}")


def _figures(measure: Mapping[str, float | None]) -> str:
    from raysearch.report.wording import points
    from raysearch.units import percent

    known = {key: math.nan if figure is None else figure for key, figure in measure.items()}
    interval = f"{points(known['low'])} to {points(known['high'])}"
    return f"{percent(known['value'])}, {points(known['difference'])} points ({interval})"


def _show_export(run: str, state: "RunState", name: str, to: Path) -> None:
    from raysearch.api.results import Run
    from raysearch.results.lookup import find_model
    from raysearch.store.description import description_file, private_file

    found = find_model(state, name)
    verdict = Run(run).verdict
    print(f"Wrote {to}: {_describe(state, found)}.")
    print(f"Verdict: {verdict['headline']}.")
    if verdict["trial_id"] not in (None, found.trial_id):
        print("That is another model, which this command writes without --family and --trial.")
    if to.suffix.lower() != ".pt2":
        inside = "inside it, and " if to.suffix.lower() == ".onnx" else ""
        print(f"Its classes and preprocessing are {inside}in {description_file(str(to))}.")
    private = private_file(str(to))
    if Path(private).exists():
        print(f"{private} tells which images it learnt from. Audits use it; do not publish it.")


def _describe(state: "RunState", trial: "Trial") -> str:
    from raysearch.results.lookup import Original

    if isinstance(trial, Original):
        return "the original"
    family = next(family for family, other in state.entries() if other.trial_id == trial.trial_id)
    label = state.spec.label(trial.configuration)
    settings = "" if label in ("", family) else f" ({label})"
    return f"trial {trial.trial_id} of {family}{settings}, seed {trial.seed}"
