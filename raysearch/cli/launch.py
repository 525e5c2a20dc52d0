"""The commands for a search that runs on other machines."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from raysearch.cli.commands import Json, Out, RunFolder, Set, SpecFile, app, example


@app.command(epilog=example("submit space.yaml --address http://127.0.0.1:8265 --out /shared/runs/a"))
def submit(
    spec: SpecFile,
    cluster: Annotated[Path | None, Option(help="A cluster.yaml to bring up with `ray up`.")] = None,
    address: Annotated[
        str | None, Option(help="A running job server, such as http://127.0.0.1:8265.")
    ] = None,
    out: Out = None,
    overrides: Set = None,
    detach: Annotated[bool, Option("--detach", help="Return once the job is submitted.")] = False,
) -> None:
    """Run a search as a Ray Job, which outlives the terminal."""
    from raysearch.cluster.submit import submit_job
    from raysearch.pipeline.arguments import spec_and_folder

    checked, folder = spec_and_folder(spec, out, overrides or ())
    location = out if out and "://" in out else folder.location
    raise typer.Exit(submit_job(checked, location, cluster, address, detach=detach))


@app.command(epilog=example("status runs/demo"))
def status(run: RunFolder, as_json: Json = False) -> None:
    """Show progress, failures and the leaders so far, also while it runs."""
    from raysearch.cli.views import show_status
    from raysearch.results.run_state import RunState
    from raysearch.store.folder import Folder

    show_status(RunState.open(Folder(run)), as_json)
