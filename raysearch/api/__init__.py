"""What `import raysearch` offers. Neither torch nor Ray is loaded until something needs it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from raysearch.api.results import Location, Results, load
from raysearch.cluster.placement import Placement
from raysearch.pipeline.arguments import Named, audit_spec, run_folder, spec_and_folder
from raysearch.results.progress import Watcher
from raysearch.selection.rule import select
from raysearch.spec import SpecSource

if TYPE_CHECKING:
    from torch import nn

__all__ = ["Results", "audit", "load", "run", "select"]


def run(
    spec: SpecSource,
    out: Location | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
    in_process: bool = False,
    callbacks: Sequence[Any] = (),
) -> Results:
    """Search, select, evaluate and report, doing only what `out` does not hold yet.

    `spec` is a path, a dict, or a run folder to go on with. `overrides` are `--set` assignments.
    Bad input raises `InputError`.
    Work that failed raises nothing: see `Results.unfinished`. Progress goes to the `raysearch` logger.
    With `in_process` the work runs here, one piece at a time, and Ray is not needed.
    `callbacks` are Ray Tune's.
    """
    checked, folder = spec_and_folder(spec, out, overrides)
    from raysearch.pipeline import stages

    published = stages.run(checked, folder, Placement(address, in_process, tuple(callbacks)), Watcher())
    return load(published.folder.location)


def audit(
    model: "Named | nn.Module | list[Named | nn.Module]",
    data: Named,
    *,
    weights: Location | list[Location] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    trust: bool = False,
    out: Location | None = None,
    address: str | None = None,
    overrides: Iterable[str] = (),
    in_process: bool = False,
) -> Results:
    """The final stage for a finished model, or a list of them, with no training.

    A model is named as on the command line, or is a dict as under `references`, or a module in memory.
    `data` is a source, or a dict as under `data`. A module needs `mean` and `std`, unless it is timm's
    or came from `Results.model`. `trust` loads a `.pt2` even if that runs code in it.
    """
    from raysearch.api.live_models import as_files
    from raysearch.pipeline import stages

    files = [] if weights is None else weights if isinstance(weights, list) else [weights]
    placement, overrides = Placement(address, in_process), list(overrides)
    with as_files(model if isinstance(model, list) else [model], data, overrides, mean is not None) as models:
        spec = audit_spec(models, data, weights=files, mean=mean, std=std, trust=trust, overrides=overrides)
        published = stages.run(spec, run_folder(spec, out), placement, Watcher())
    return load(published.folder.location)
