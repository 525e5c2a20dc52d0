"""The command that writes a model for use without raysearch."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from raysearch.cli.options import Family, RunFolder, TrialId

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState
    from raysearch.spec.trial import Trial


def export(
    run: RunFolder,
    to: Annotated[Path, Option(metavar="FILE", help="Ends in .pt2, .onnx, .safetensors or .pth.")],
    family: Family = None,
    trial: TrialId = None,
    force: Annotated[bool, Option("--force", help="Replace a file that is there.")] = False,
) -> None:
    """Write a model for use without raysearch: by default, the one that the verdict names."""
    from raysearch.cli.chosen_model import chosen_model

    with chosen_model(run, family, trial) as (state, name):
        from raysearch.api import models

        models.export(state, name, to, force=force)
    _show_export(run, state, name, to)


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
