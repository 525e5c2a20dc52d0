"""What `import raysearch` offers. Neither torch nor Ray is loaded until something needs it."""

import os
import re
from collections.abc import Iterable

from raysearch.api.results import Location, Results, load
from raysearch.execution.placement import Placement
from raysearch.selection import select
from raysearch.spec import Spec, SpecSource, load_spec
from raysearch.state import Watcher
from raysearch.store.folder import Folder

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

    `spec` is a path or a dict, and `overrides` are `--set` assignments. Bad input raises `InputError`.
    Work that failed raises nothing: see `Results.unfinished`. Progress goes to the `raysearch` logger.
    With `in_process` the work runs here, one piece at a time, and Ray is not needed.
    """
    checked = load_spec(spec, overrides)
    folder = run_folder(checked, out)
    from raysearch.pipeline import stages

    stages.run(checked, folder, Placement(address, in_process), Watcher())
    return load(folder.location)


def run_folder(spec: Spec, out: Location | None) -> Folder:
    """By default `runs/<name>`, whatever characters the name holds."""
    return Folder(out or os.path.join("runs", re.sub(r"[^\w.+-]+|^\.", "_", spec.name)))
