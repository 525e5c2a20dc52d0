"""`compare`: an audit of several models, which by default tests them as the first run tested its own."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from raysearch.api import audit
from raysearch.api.given_runs import is_run
from raysearch.api.results import Location, Results
from raysearch.api.trust import check_trusted
from raysearch.errors import InputError
from raysearch.pipeline.arguments import Named
from raysearch.results.run_state import RunState
from raysearch.store.folder import Folder


def compare(
    *models: Any,
    data: Any = None,
    out: Location | None = None,
    address: str | None = None,
    overrides: Iterable[str] = (),
    in_process: bool = False,
    **options: Any,
) -> Results:
    """Score runs and model files on the same images, with paired differences from the first.

    Args:
        *models: Run folders, `.onnx` or `.pt2` files, or whatever else `audit` takes. A list will do too.
        data: Labelled images, as for `audit`. By default the test images of the first run.
        out: The folder for the results, or its URI. By default `runs/compare`.
        address: A running Ray, as `host:port` or `auto`. By default a private one starts.
        overrides: Assignments as `--set` takes them, such as `final.corruptions=null`.
        in_process: Work in this process, one piece at a time, without Ray.
        **options: `weights`, `mean`, `std`, `bgr` and `trust`, as for `audit`.

    Returns:
        The tables of an audit. `verdict` says which model is better.

    Example:
        >>> raysearch.compare("runs/old", "new.onnx").verdict["headline"]
    """
    given = list(models[0] if len(models) == 1 and isinstance(models[0], list | tuple) else models)
    data, settings = comparison_settings(given, data, trust=options.get("trust", False))
    placement = {"out": out, "address": address, "in_process": in_process}
    return audit(given, data, overrides=[*settings, *overrides], **placement, **options)  # type: ignore[arg-type]


def comparison_settings(
    models: Sequence[Any], data: Named | None, *, trust: bool = False
) -> tuple[Named, list[str]]:
    """The data, and the `--set` assignments that give a run's pick the figures that its run gave."""
    if len(models) < 2:
        raise InputError("Give two or more models to compare. `raysearch audit` measures a single one.")
    state = next((RunState.open(Folder(str(model))) for model in models if is_run(model)), None)
    if state is None:
        if data is None:
            raise InputError("None of the models is a run folder, so give labelled images with --data.")
        return data, ["name=compare", "final.attacks=[]"]
    first = state.spec
    if first.final.corruptions and not trust:
        check_trusted(state, [name for name in first.final.corruptions.names if name in first.functions])
    final = first.final.model_dump(mode="json", include={"corruptions", "attacks"})
    if final["corruptions"]:
        final["corruptions"] |= {"normalize_by": None} | ({} if data is None else {"source": "auto"})
    selection = first.selection.model_dump(mode="json", include={"accuracy", "sigmas"})
    # Each model brings its own size. A shifted set that selected is no test of the run that it selected for.
    left_out = {"image_size", *(["shifted"] if first.selection.metric == "shifted" else [])}
    settings = {"name": "compare", "final": final, "selection": selection}
    return (
        first.data.model_dump(mode="json", exclude=left_out) if data is None else data,
        [f"{key}={json.dumps(value)}" for key, value in settings.items()],
    )
