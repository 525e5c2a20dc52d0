"""The commands that read a saved run, add to it, or tidy it."""

from typing import Annotated

import typer
from typer import Option

from raysearch.cli.ending import finish
from raysearch.cli.options import Address, InProcess, Json, Require, RunFolder
from raysearch.cli.stdout import reserved_for_json
from raysearch.cluster.placement import Placement


def select(
    run: RunFolder,
    min_clean_accuracy: Annotated[
        str | None, Option(metavar="Z", help="Such as 96.5% or 'baseline - 1%'.")
    ] = None,
    metric: Annotated[str | None, Option(help="What to rank by, as in `selection.metric`.")] = None,
    as_json: Json = False,
) -> None:
    """Print what the rule would pick. Changes nothing."""
    from raysearch.api.results import Run
    from raysearch.cli.views import show_selection, show_trained_on, warn_of

    saved = Run(run)
    show_selection(saved.select(min_clean_accuracy, metric), as_json)
    if not as_json:
        show_trained_on(saved.spec, saved.spec.selection.scored_corruptions)
    warn_of(saved.unfinished)


def evaluate(
    run: RunFolder,
    trial: Annotated[list[str] | None, Option(metavar="ID", help="Evaluate this trial too.")] = None,
    everything: Annotated[bool, Option("--all", help="Evaluate every completed trial.")] = False,
    address: Address = None,
    in_process: InProcess = False,
) -> None:
    """Run the final stage, for the picks or for other trials."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.results.lookup import completed_trials, find_trial
    from raysearch.results.run_state import RunState
    from raysearch.store.folder import Folder

    saved = RunState.open(Folder(run))
    if everything:
        trials = list(completed_trials(saved))
    else:
        trials = [find_trial(saved, name).trial_id for name in trial or ()]
    from raysearch.pipeline import stages

    with LiveWatcher(plain=in_process) as watcher:
        published = stages.evaluate(saved, Placement(address, in_process), watcher, trials=trials)
    unfinished = published.unfinished
    finish(published, is_complete=not (unfinished.jobs or unfinished.damaged))


def analyze(
    run: RunFolder,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run this analysis, not all of them.")
    ] = None,
    images: Annotated[int | None, Option(help="How many test images to use.")] = None,
    address: Address = None,
    in_process: InProcess = False,
) -> None:
    """Run the frequency analyses on the picks, and add them to the report."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.results.lookup import choose_analyses
    from raysearch.results.run_state import RunState
    from raysearch.store.folder import Folder

    saved = RunState.open(Folder(run))
    analyses = choose_analyses(saved, only, images)
    from raysearch.pipeline import stages

    with LiveWatcher(plain=in_process) as watcher:
        published = stages.evaluate(saved, Placement(address, in_process), watcher, analyses=analyses)
    unfinished = published.unfinished
    finish(published, is_complete=not (unfinished.jobs or unfinished.damaged))


def report(run: RunFolder, require: Require = None, as_json: Json = False) -> None:
    """Write the tables, report.html and report.md again, and print the verdict."""
    from raysearch.api.results import Run
    from raysearch.cli.live import LiveWatcher
    from raysearch.cli.views import show_gate
    from raysearch.pipeline.publish import publish_again
    from raysearch.results.requirements import Requirement

    saved = Run(run)
    rules = [Requirement.read(text, saved.spec) for text in require or ()]
    with reserved_for_json(as_json), LiveWatcher() as watcher:
        published = publish_again(saved.folder, watcher)
    if not as_json:
        print(*published.verdict, f"\nReport: {saved.folder}/{published.report}", sep="\n")
    is_met = show_gate(Run(run), published, rules, as_json)
    if published.unfinished.damaged or (rules and published.unfinished):
        raise typer.Exit(1)
    if not is_met:
        raise typer.Exit(3)


def clean(
    run: RunFolder, dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False
) -> None:
    """Remove the weights of trials that no search here picked. Tables and the report stay."""
    from raysearch.cli.views import show_cleaning
    from raysearch.pipeline.clean import clean
    from raysearch.store.folder import Folder

    clean(Folder(run), show_cleaning, dry_run=dry_run)
    print("Nothing was removed." if dry_run else "Done.")
