"""From the arguments of `run` and `plan` to a search and its schedule."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from raysearch.errors import InputError
from raysearch.pipeline.arguments import spec_and_folder
from raysearch.pipeline.destination import Location
from raysearch.pipeline.planner.folder_search import FolderSearch, holds_images
from raysearch.results.progress import Watcher
from raysearch.spec import Spec, SpecSource
from raysearch.spec.load import dump_values
from raysearch.store.folder import Folder
from raysearch.store.manifest import Planning
from raysearch.store.run import PLAN, earlier_manifest

if TYPE_CHECKING:
    from raysearch.pipeline.execution.executor import ExecutorFactory

MOST_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class Schedule:
    """When a command must end, and the plan that was made for that."""

    ends: float | None
    """On the clock of `time.monotonic`. None for a saved plan that is to be finished."""
    planning: Planning | None = None
    new_plan: str | None = None
    """The text to save as the run's plan, unless it has this plan already."""


def timed_search(
    source: SpecSource,
    out: Location | None,
    overrides: Iterable[str],
    minutes: float | None,
    placement: "ExecutorFactory",
    watcher: Watcher,
    started: float,
) -> tuple[Spec, Folder, Schedule | None]:
    """Labelled images get a plan, which the watcher is shown. Any other search is only held to `minutes`."""
    if minutes is not None:
        _check_minutes(minutes, placement)
    overrides = list(overrides)
    search = None
    if holds_images(source) and not placement.address:
        search = FolderSearch.find(Path(str(source)), out, overrides)
    elif out is None and (overrides or minutes):
        search = FolderSearch.of_planned_run(source, overrides)
    if search is None or search.has_unplanned_run:
        spec, folder = spec_and_folder(source, out, overrides)
        if minutes is not None and not spec.spaces:
            raise InputError("--minutes leaves out the trials that do not fit, and an audit has none.")
        if minutes is None:
            return spec, folder, None
        return spec, folder, Schedule(ends=started + 60 * minutes)
    spec, schedule = _planned(search, minutes, placement, watcher, started)
    return spec, search.folder, schedule


def _planned(
    search: FolderSearch,
    minutes: float | None,
    placement: "ExecutorFactory",
    watcher: Watcher,
    started: float,
) -> tuple[Spec, Schedule]:
    """The folder's saved plan. A new or wider one is made if there is none, or if there are more minutes."""
    earlier = earlier_manifest(search.folder)
    planning = Planning(minutes=0)
    if earlier and earlier.planning:
        planning = earlier.planning
    planning.set_keys = sorted({*planning.set_keys, *search.set_keys})
    saved = search.saved_plan()
    plan = saved
    if plan is None or (minutes or 0) > planning.minutes:
        from raysearch.pipeline.planner.choose import Planner

        watcher.note(f"Timing the networks on {search.images}, to plan the search.")
        planner = Planner(search, saved, planning.set_keys, in_process=placement.in_process)
        minutes = minutes or planner.default_minutes()
        planning.minutes = minutes
        plan = planner.plan_for(minutes, started)

    spec = search.spec(plan)
    plan = search.with_overrides(plan)
    text = f"# Planned for {planning.minutes:g} minutes.\n{dump_values(plan)}"
    watcher.note(f"The plan, which the run keeps as {search.folder}/{PLAN}:\n\n{text}")
    ends = started + 60 * minutes if minutes else None
    new_plan = None if plan == saved else text
    return spec, Schedule(ends, planning, new_plan)


def _check_minutes(minutes: float, placement: "ExecutorFactory") -> None:
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 < minutes <= MOST_MINUTES:
        raise InputError(f"--minutes should be a number above 0 and up to {MOST_MINUTES:,}, not {minutes!r}.")
    if placement.address:
        raise InputError(
            "--minutes times this machine, and with --address the work is done on others. Run it on one of "
            "those, or leave it out."
        )
