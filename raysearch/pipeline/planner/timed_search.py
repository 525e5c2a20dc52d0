"""From the arguments of `run` and `plan` to a search and its time limit."""

import math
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
from raysearch.store.run import PLAN, earlier_manifest

if TYPE_CHECKING:
    from raysearch.pipeline.execution.executor import ExecutorFactory

MOST_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class TimeLimit:
    """The minutes that one command has."""

    minutes: float
    started: float
    """On the clock of `time.monotonic`."""
    new_plan: str | None = None
    """The text to save as the run's plan, unless it has this plan already."""
    planned_minutes: float | None = None
    """Those that its plan was made for, if it has one."""

    @property
    def ends(self) -> float:
        return self.started + 60 * self.minutes


def timed_search(
    source: SpecSource,
    out: Location | None,
    overrides: Iterable[str],
    minutes: float | None,
    placement: "ExecutorFactory",
    watcher: Watcher,
    started: float,
) -> tuple[Spec, Folder, TimeLimit | None]:
    """Labelled images get a plan, which the watcher is shown. Any other search is only held to `minutes`."""
    if minutes is not None:
        _check_minutes(minutes, placement)
    overrides = list(overrides)
    search = None
    if holds_images(source) and not placement.address:
        search = FolderSearch.find(Path(str(source)), out, overrides)
    if search is None or search.has_unplanned_run:
        spec, folder = spec_and_folder(source, out, overrides)
        if minutes is not None and spec.is_audit:
            raise InputError("--minutes leaves out the trials that do not fit, and an audit has none.")
        return spec, folder, None if minutes is None else TimeLimit(minutes, started)

    earlier = earlier_manifest(search.folder)
    plan = saved = search.saved_plan()
    planned_minutes = earlier.planned_minutes if earlier else None
    if plan is None or (minutes is not None and minutes > (planned_minutes or 0)):
        from raysearch.pipeline.planner.choose import choose_plan

        watcher.note(f"Timing the networks on {search.images}, to plan the search.")
        choice = choose_plan(search, saved, minutes, started, in_process=placement.in_process)
        plan, planned_minutes = choice.plan, choice.minutes

    spec = search.spec(plan)
    plan = search.with_overrides(plan)
    minutes = minutes or planned_minutes
    text = f"# Planned for {planned_minutes:g} minutes.\n" if planned_minutes else ""
    text += dump_values(plan)
    watcher.note(f"The plan, which the run keeps as {search.folder}/{PLAN}:\n\n{text}")
    new_plan = None if plan == saved else text
    return spec, search.folder, TimeLimit(minutes or math.inf, started, new_plan, planned_minutes)


def _check_minutes(minutes: float, placement: "ExecutorFactory") -> None:
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 < minutes <= MOST_MINUTES:
        raise InputError(f"--minutes should be a number above 0 and up to {MOST_MINUTES:,}, not {minutes!r}.")
    if placement.address:
        raise InputError(
            "--minutes times this machine, and with --address the work is done on others. Run it on one of "
            "those, or leave it out."
        )
