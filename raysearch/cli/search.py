"""The commands that plan and run a search."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Option

from raysearch.cli.ending import finish
from raysearch.cli.options import Address, InProcess, Json, Minutes, Out, Require, Set, SpecOrRun
from raysearch.cli.stdout import reserved_for_json
from raysearch.cluster.placement import Placement

if TYPE_CHECKING:
    from raysearch.pipeline.planner.timed_search import Schedule
    from raysearch.spec import Spec
    from raysearch.store.folder import Folder


def demo(out: Out = None, in_process: InProcess = False) -> None:
    """Run the whole pipeline, offline, on handwritten digits."""
    from raysearch.spec.shipped import shipped_spaces

    run(str(shipped_spaces()["demo"]), out, in_process=in_process)


def plan(
    spec: SpecOrRun,
    out: Out = None,
    overrides: Set = None,
    estimate: Annotated[
        bool, Option("--estimate", help="Time a few real steps; project hours and disk.")
    ] = False,
    as_json: Json = False,
    minutes: Minutes = None,
) -> None:
    """Check a spec and its data, and list its trials and which are done. Starts no Ray."""
    checked, folder, schedule = _timed_search(spec, out, overrides, minutes, Placement(), as_json)
    from raysearch.cli.plan_view import show_plan
    from raysearch.pipeline.plan import make_plan

    with contextlib.redirect_stdout(sys.stderr):  # What the user's code prints must not spoil the JSON.
        planned = make_plan(checked, folder, thorough=estimate)
        cost = None
        if estimate:
            from raysearch.pipeline.estimate import estimate_cost

            cost = estimate_cost(checked, folder, reuse=schedule is not None)
    show_plan(checked, folder, planned, cost, as_json)


def run(
    spec: SpecOrRun,
    out: Out = None,
    overrides: Set = None,
    address: Address = None,
    in_process: InProcess = False,
    require: Require = None,
    as_json: Json = False,
    minutes: Minutes = None,
) -> None:
    """Search, select, evaluate and report. The same command again does only what is missing."""
    placement = Placement(address, in_process)
    checked, folder, schedule = _timed_search(spec, out, overrides, minutes, placement, as_json)
    run_and_exit(checked, folder, placement, require, as_json, schedule)


def _timed_search(
    source: str, out: Out, overrides: Set, minutes: Minutes, placement: Placement, as_json: bool
) -> "tuple[Spec, Folder, Schedule | None]":
    started = time.monotonic()
    from raysearch.cli.live import LiveWatcher
    from raysearch.pipeline.planner.timed_search import timed_search

    with reserved_for_json(as_json), LiveWatcher() as watcher:
        return timed_search(source, out, overrides or (), minutes, placement, watcher, started)


def run_and_exit(
    spec: "Spec",
    folder: "Folder",
    placement: Placement,
    require: Require,
    as_json: bool,
    schedule: "Schedule | None" = None,
) -> NoReturn:
    from raysearch.cli.live import LiveWatcher
    from raysearch.results.requirements import Requirement

    rules = [Requirement.read(text, spec) for text in require or ()]
    with reserved_for_json(as_json), LiveWatcher(plain=placement.in_process) as watcher:
        from raysearch.pipeline import stages

        published = stages.run(spec, folder, placement, watcher, schedule)
    finish(published, is_complete=not published.unfinished, rules=rules, as_json=as_json)
