"""What `import raysearch` offers. Neither torch nor Ray is loaded until something needs it."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from raysearch.api.given_runs import runs_as_files
from raysearch.api.results import Location, Results, load
from raysearch.cluster.placement import Placement
from raysearch.pipeline.audit_arguments import Named, audit_spec
from raysearch.pipeline.destination import run_folder
from raysearch.pipeline.planner.timed_search import timed_search
from raysearch.results.progress import Watcher
from raysearch.selection.rule import select
from raysearch.spec import SpecSource

if TYPE_CHECKING:
    from torch import nn
    from torch.utils.data import Dataset

__all__ = ["Results", "audit", "load", "run", "select"]


def run(
    spec: "SpecSource | Dataset[Any]",
    out: Location | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
    in_process: bool = False,
    callbacks: Sequence[Any] = (),
    minutes: float | None = None,
) -> Results:
    """Search, select, evaluate and report. Only the work that `out` does not hold yet is done.

    Progress goes to the `raysearch` logger. Work that fails raises nothing: see `Results.unfinished`.

    Args:
        spec: A search-space file, the same as a dict, or a run folder to go on with. A dict may hold data
            sets, modules and functions. Labelled images alone get the best search that fits in `minutes`.
        out: The run folder or its URI. By default `runs/<name>`.
        address: A running Ray, as `host:port` or `auto`. By default a private one starts.
        overrides: Assignments as `--set` takes them, such as `train.epochs=5`.
        in_process: Work in this process, one piece at a time, without Ray.
        callbacks: Ray Tune callbacks, which get each epoch's figures.
        minutes: End in about this time, leaving out the trials that do not fit. By default 30 for labelled
            images alone, and no limit for any other search.

    Returns:
        The run's tables and models.

    Raises:
        InputError: The spec, the data or the folder cannot be used.

    Example:
        >>> results = raysearch.run("space.yaml", overrides=["train.epochs=5"])
        >>> results.overview()
    """
    started = time.monotonic()
    from raysearch.api.live_code import LiveCode
    from raysearch.api.live_data import normalisation_of, saved_source, with_data_saved
    from raysearch.pipeline import stages

    live = LiveCode(normalisation_of(spec.get("data") if isinstance(spec, Mapping) else spec))
    if isinstance(spec, Mapping) and "data" in spec:
        spec = live.named({**spec, "data": with_data_saved(spec["data"])})
    placement = Placement(address, in_process, tuple(callbacks))
    watcher = Watcher()
    source = saved_source(spec)
    checked, folder, limit = timed_search(source, out, overrides, minutes, placement, watcher, started)
    checked = live.importable(checked, folder)

    published = stages.run(checked, folder, placement, watcher, limit)
    return load(published.folder.location)


def audit(
    model: "Named | nn.Module | list[Named | nn.Module]",
    data: "Named | Dataset[Any]",
    *,
    weights: Location | list[Location] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    trust: bool = False,
    out: Location | None = None,
    address: str | None = None,
    overrides: Iterable[str] = (),
    in_process: bool = False,
) -> Results:
    """Measure how robust finished models are. Nothing is trained.

    Args:
        model: A name or a run as on the command line, a dict as under `references`, or a module in memory.
            A list compares several.
        data: Labelled images: a source, a torch or Hugging Face data set, or a dict as under `data`.
        weights: A state dict's file for each model, or several files for one model.
        mean: With `std`, how the model wants pixels from 0 to 1 normalised. A module needs both, unless it
            is timm's, came from `Results.model`, or the data set has a `Normalize`.
        std: See `mean`.
        bgr: Whether the model takes blue first. By default its image processor or its metadata says.
        trust: Run the code in a `.pt2` file, or in a run folder whose code is not known to be yours.
        out: The run folder or its URI. By default `runs/audit_<model>`.
        address: A running Ray, as `host:port` or `auto`. By default a private one starts.
        overrides: Assignments as `--set` takes them, such as `final.attacks=[]`.
        in_process: Work in this process, one piece at a time, without Ray.

    Returns:
        The audit's tables. `summary` has a row for each model.

    Example:
        >>> results = raysearch.audit("resnet18", "photos", weights="model.pth")
        >>> results.summary[["family", "test_accuracy", "corruption_accuracy"]]
    """
    from raysearch.api.live_data import normalisation_of, with_data_saved
    from raysearch.api.live_models import as_files, want_normalised_pixels
    from raysearch.pipeline import stages

    placement = Placement(address, in_process)
    overrides = list(overrides)
    given = model if isinstance(model, list) else [model]
    if weights is None:
        weights = []
    files = weights if isinstance(weights, list) else [weights]
    source = with_data_saved(data)
    if mean is None and std is None and want_normalised_pixels(given):
        mean, std = normalisation_of(data) or (None, None)
    with (
        runs_as_files(given, overrides, trust=trust) as (named, overrides),
        as_files(named, source, overrides, mean is not None) as models,
    ):
        spec = audit_spec(
            models, source, weights=files, mean=mean, std=std, bgr=bgr, trust=trust, overrides=overrides
        )
        published = stages.run(spec, run_folder(spec, out), placement, Watcher())
    return load(published.folder.location)
