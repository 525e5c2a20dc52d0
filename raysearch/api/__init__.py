"""What `import raysearch` offers. Neither torch nor Ray is loaded until something needs it."""

from collections.abc import Iterable

from raysearch.api.results import Location, Results, load
from raysearch.execution.placement import Placement
from raysearch.pipeline.arguments import run_folder as run_folder
from raysearch.pipeline.arguments import spec_and_folder
from raysearch.selection import select
from raysearch.spec import SpecSource
from raysearch.state import Watcher

__all__ = ["Results", "load", "run", "select"]


def run(
    spec: SpecSource,
    out: Location | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
    in_process: bool = False,
) -> Results:
    """Search, select, evaluate and report, doing only what `out` does not hold yet.

    `spec` is a path, a dict, or a run folder to go on with. `overrides` are `--set` assignments.
    Bad input raises `InputError`.
    Work that failed raises nothing: see `Results.unfinished`. Progress goes to the `raysearch` logger.
    With `in_process` the work runs here, one piece at a time, and Ray is not needed.
    """
    checked, folder = spec_and_folder(spec, out, overrides)
    from raysearch.pipeline import stages

    stages.run(checked, folder, Placement(address, in_process), Watcher())
    return load(folder.location)
