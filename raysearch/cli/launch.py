"""The commands for a search that runs on other machines."""

import contextlib
import json
import math
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from raysearch.cli.ending import finish
from raysearch.cli.options import Json, Out, RunFolder, Set, SpecOrRun
from raysearch.errors import FatalError, InputError

if TYPE_CHECKING:
    from raysearch.cluster.launch.client import Client
    from raysearch.cluster.launch.remote.job import Outcome
    from raysearch.cluster.launch.sites.base import Request
    from raysearch.results.progress import Watcher
    from raysearch.spec import Spec
    from raysearch.store.folder import Folder


class Ended(Exception):
    """An exit code and a message, which `main` prints once the live table is gone."""


def submit(
    spec: SpecOrRun,
    sbatch_options: Annotated[
        list[str] | None, Argument(metavar="[-- SBATCH_OPTIONS]", help="With --slurm: passed to sbatch.")
    ] = None,
    hosts: Annotated[
        str | None, Option(metavar="A,B", help="Machines that ssh reaches. The first is the head.")
    ] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="With --hosts: their Python, if it is not on their PATH.")
    ] = None,
    gpu_ids: Annotated[
        list[str] | None,
        Option(metavar="[HOST=]0,1", help="With --hosts: use only these GPUs there. Can be repeated."),
    ] = None,
    slurm: Annotated[bool, Option("--slurm", help="Run as one Slurm job.")] = False,
    nodes: Annotated[int | None, Option(min=1, help="With --slurm: how many nodes. By default 1.")] = None,
    cluster: Annotated[Path | None, Option(help="A cluster.yaml for Ray's launcher, as for AWS.")] = None,
    address: Annotated[
        str | None, Option(help="A running job server, such as http://127.0.0.1:8265.")
    ] = None,
    out: Out = None,
    overrides: Set = None,
    max_hours: Annotated[
        float | None, Option(metavar="H", help="End the job and release its machines after H hours.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check, and say what would be used.")] = False,
    detach: Annotated[bool, Option("--detach", help="Return once the job has started.")] = False,
) -> None:
    """Run a search on other machines, bring its results home, and release the machines."""
    if sum([hosts is not None, slurm, cluster is not None, address is not None]) != 1:
        raise InputError("Give either --cluster cluster.yaml, --hosts A,B, --slurm or --address URL.")
    if (nodes or sbatch_options) and not slurm:
        raise InputError("--nodes and further arguments are for sbatch, and need --slurm.")
    if sbatch_options and not sbatch_options[0].startswith("-"):
        raise InputError(f"`{sbatch_options[0]}` is not an option of sbatch.")
    if python and hosts is None:
        raise InputError("--python needs --hosts.")
    if gpu_ids and hosts is None:
        raise InputError("--gpu-ids needs --hosts.")
    if max_hours is not None and not 0 < max_hours < math.inf:
        raise InputError("--max-hours should be a number above 0.")
    if address is not None and (max_hours or dry_run):
        raise InputError(
            "--max-hours and --dry-run are for machines that `submit` starts, not for --address."
        )
    from raysearch.pipeline.arguments import spec_and_folder
    from raysearch.pipeline.destination import check_edition_of_run

    checked, folder = spec_and_folder(spec, out, overrides or ())
    if address is not None:
        from raysearch.cluster.submit import submit_job

        is_on_head_only = out and "://" not in out and not os.path.exists(out)
        if not is_on_head_only:  # Otherwise only the job can see whether a saved run is there.
            check_edition_of_run(checked, folder)
        location = out if out and "://" in out else folder.location
        raise typer.Exit(submit_job(checked, location, address, detach=detach))

    from raysearch.cli.live import LiveWatcher
    from raysearch.cluster.launch.sites.base import Request

    request = Request(
        hosts=[] if hosts is None else [name.strip() for name in hosts.split(",")],
        python=python,
        gpu_ids=gpu_ids or (),
        slurm=slurm,
        nodes=nodes or 1,
        sbatch_options=sbatch_options or (),
        cluster=cluster,
        max_hours=max_hours,
    )

    def read_spec(launched: "Spec | None") -> "Spec":
        return spec_and_folder(spec, folder.location, overrides or (), launched=launched)[0]

    with LiveWatcher() as watcher:
        outcome = _launch(checked, read_spec, folder, request, watcher, dry_run=dry_run, detach=detach)
    if outcome:
        _finish(folder, outcome)


def _launch(
    spec: "Spec",
    read_spec: Callable[["Spec | None"], "Spec"],
    folder: "Folder",
    request: "Request",
    watcher: "Watcher",
    *,
    dry_run: bool,
    detach: bool,
) -> "Outcome | None":
    """The outcome, if this command has seen the job to its end.

    `read_spec` reads the spec again, with the defaults of a launched one or else of the run in the folder.
    """
    from raysearch.cluster.launch.client import Client
    from raysearch.cluster.launch.plan import LaunchPlan
    from raysearch.cluster.launch.record import last_launch
    from raysearch.pipeline.destination import check_edition_of_run
    from raysearch.store.lease import live_lease

    earlier = last_launch(folder)
    if earlier and earlier.stage != "home" and not dry_run:
        client = Client(folder, earlier, watcher)
        with _job_goes_on(client):
            if earlier.stage == "preparing":
                if not live_lease(folder):  # That command was killed, perhaps with machines up.
                    client.stop()
            elif client.is_running():
                if not earlier.is_of(read_spec(earlier.loaded_spec())):
                    cause = f"A job with other settings or modules is running for {folder}."
                    raise InputError(f"{cause}\n{client.command_hints}")
                watcher.note("This search is running already.")
                return None if detach else client.follow()
            else:
                outcome = client.collect()
                spec = read_spec(None)  # The run has come home, and keeps the defaults that it began with.
                if not outcome.message and earlier.is_of(spec):
                    watcher.note("The job that was submitted earlier has finished.")
                    return outcome
        if earlier.awaits_release:  # A new launch would replace the only record of its machines.
            raise Ended(1, "Nothing was started, since the last job's machines are not released.")

    check_edition_of_run(spec, folder)
    plan = LaunchPlan(spec, folder, request, earlier, watcher)
    if dry_run:
        plan.describe()
        watcher.note("Nothing was started.")
        return None
    plan.start()
    watcher.note(f"The job goes on if this terminal closes.\n{plan.client.command_hints}")
    if detach:
        return None
    with _job_goes_on(plan.client):
        return plan.client.follow()


@contextlib.contextmanager
def _job_goes_on(client: "Client") -> Iterator[None]:
    """Losing the machines, or Ctrl-C, ends only this command."""
    try:
        yield
    except KeyboardInterrupt:
        if client.launch.awaits_release:
            raise Ended(130, f"\nMachines may still be running. {client.release_hint}") from None
        raise Ended(130, f"\nThe job goes on without this terminal.\n{client.command_hints}") from None
    except FatalError as error:
        after = "The job goes on, and what it has done stays on the head."
        raise Ended(
            1, f"Error: {error}.\n{after}\n{client.command_hints} {client.lost_machines_hint}"
        ) from None


def _finish(folder: "Folder", outcome: "Outcome") -> NoReturn:
    """As `raysearch run` ends."""
    from raysearch.pipeline.publish import publish_again

    if outcome.code == 2:
        raise InputError(outcome.message)
    if outcome.message:
        raise Ended(outcome.code, f"{outcome.message}\nFinished work is in {folder}. Submit again to resume.")
    published = publish_again(folder)
    finish(published, is_complete=not published.unfinished)


def fetch(run: RunFolder) -> None:
    """Bring a submitted search's results home, also while it runs."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.cluster.launch.client import Client
    from raysearch.store.folder import Folder

    client = Client.of(Folder(run), LiveWatcher())
    if client.launch.stage != "started" and not client.launch.awaits_release:
        print(f"There is nothing to fetch: {client.folder} has all that its jobs did.")
        return
    with _job_goes_on(client):
        outcome = client.fetch()
    if outcome:
        _finish(client.folder, outcome)
    print(f"The job is still running. {client.folder} has what it has done so far.")


def stop(run: RunFolder) -> None:
    """End a submitted search, bring its results home, and release its machines."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.cluster.launch.client import Client
    from raysearch.pipeline.publish import publish_again
    from raysearch.store.folder import Folder

    client = Client.of(Folder(run), LiveWatcher())
    if client.launch.stage != "home":
        with _job_goes_on(client):
            outcome = client.stop()
        if outcome.message:
            print(outcome.message)
        else:
            print("The job had finished.")
            publish_again(client.folder)
    if client.launch.awaits_release:
        raise Ended(1, f"The machines are not released. Finished work is in {client.folder}.")
    print(f"Nothing is running, and finished work is in {client.folder}.")


def status(run: RunFolder, as_json: Json = False) -> None:
    """Show progress, failures and the leaders so far, also while it runs."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.cli.views import show_status
    from raysearch.cluster.launch.client import Client
    from raysearch.cluster.launch.record import last_launch
    from raysearch.results.run_state import RunState
    from raysearch.store.folder import Folder

    folder = Folder(run)
    launch = last_launch(folder)
    if launch is None or launch.stage == "home":
        show_status(RunState.open(folder), as_json)
        return
    client = Client(folder, launch, LiveWatcher())
    if launch.awaits_release:
        _print_state("stopped", f"Machines may still be running. {client.release_hint}", as_json)
        return
    with _job_goes_on(client):
        _show_job(client, as_json)


def _show_job(client: "Client", as_json: bool) -> None:
    if client.launch.stage == "preparing":
        sentence = "`raysearch submit` is preparing the machines, or was killed as it did."
        _print_state("starting", sentence, as_json)
        return
    state = client.site.state()
    if state.running and state.working:
        head = client.site.head
        command = [head.python, "-P", "-m", "raysearch", "status", client.run_on_head]
        if as_json:
            command.append("--json")
        print(head.run(command), end="")
        return
    if state.running:
        _print_state("starting", state.waiting_for, as_json)
        return

    advice = f"Bring the results home with: raysearch fetch {shlex.quote(str(client.folder))}"
    if state.outcome is None:
        _print_state("stopped", advice, as_json)
    elif state.outcome.message:
        _print_state("stopped", f"{state.outcome.message} {advice}", as_json)
    else:
        _print_state("finished", advice, as_json)


def _print_state(name: str, sentence: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"state": name, "job": sentence}, indent=2))
    else:
        print(f"{name.title()}. {sentence}")
