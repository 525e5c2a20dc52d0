"""`compare`: an audit of several models, which by default tests them as the first run tested its own."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from raysearch.api import audit
from raysearch.api.given_runs import is_run
from raysearch.api.results import Location, Results
from raysearch.api.trust import check_trusted
from raysearch.errors import InputError
from raysearch.pipeline.audit_arguments import Named
from raysearch.results.run_state import RunState
from raysearch.spec import Spec
from raysearch.spec.corruptions import own_functions
from raysearch.spec.recipe import Model
from raysearch.store.description import ComparisonSettings, read_description, read_private_file
from raysearch.store.folder import Folder
from raysearch.upgrade import SavedRules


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
    is_one_list = len(models) == 1 and isinstance(models[0], list | tuple)
    given = list(models[0] if is_one_list else models)
    data, assignments = comparison_settings(given, data, trust=options.get("trust", False))
    overrides = [*assignments, *overrides]
    return audit(given, data, out=out, address=address, overrides=overrides, in_process=in_process, **options)


def comparison_settings(
    models: Sequence[Any], data: Named | None, *, trust: bool = False
) -> tuple[Named, list[str]]:
    """The data, and the `--set` assignments that give a model the figures that its run or its export gave."""
    if len(models) < 2:
        raise InputError("Give two or more models to compare. `raysearch audit` measures a single one.")
    first_run = next(filter(is_run, models), None)
    if first_run is not None:
        state = RunState.open(Folder(str(first_run)))
        corruptions = state.spec.final.corruptions
        if corruptions and not trust:
            check_trusted(state, own_functions(corruptions.names))
        return arguments_for(_settings_of_run(state.spec), data)
    if settings := _settings_of_int8_file(models):
        return arguments_for(settings, data)
    if data is None:
        raise InputError("None of the models is a run folder, so give labelled images with --data.")
    return data, ["name=compare", "final.attacks=[]"]


def arguments_for(settings: ComparisonSettings, data: Named | None) -> tuple[Named, list[str]]:
    """The data and the assignments of an audit with these settings. `data` replaces their own."""
    corruptions = None
    if settings.corruptions:
        corruptions = settings.corruptions.model_dump(mode="json") | {"normalize_by": None}
        if data is not None:
            corruptions["source"] = "auto"
    values = {
        "name": "compare",
        "final": {"corruptions": corruptions, "attacks": settings.attacks},
        "selection": {"accuracy": settings.accuracy, "sigmas": settings.sigmas},
    }
    assignments = [f"{key}={json.dumps(value)}" for key, value in values.items()]
    if data is None:
        data = dict(settings.data)
        if "rules" in data:
            data["rules"] = SavedRules(data["rules"])
    return data, assignments


def settings_for_files(spec: Spec) -> ComparisonSettings:
    """How `export --int8` tests two ONNX files of this run."""
    return _without_code_or_attacks(_settings_of_run(spec))


def _settings_of_run(spec: Spec) -> ComparisonSettings:
    left_out = {"image_size"}  # Each model brings its own.
    if spec.selection.metric == "shifted":  # A set that selected a model is no test of it.
        left_out.add("shifted")
    return ComparisonSettings(
        data=spec.data.model_dump(mode="json", exclude=left_out),
        corruptions=spec.final.corruptions,
        attacks=[attack.model_dump(mode="json") for attack in spec.final.attacks],
        accuracy=spec.selection.accuracy,
        sigmas=list(spec.selection.sigmas),
    )


def _settings_of_int8_file(models: Sequence[Any]) -> ComparisonSettings | None:
    """Those that `export --int8` used, if all the models are ONNX files of one trial."""
    paths = [os.fspath(model) for model in models if isinstance(model, str | os.PathLike)]
    if len(paths) < len(models) or not all(path.lower().endswith(".onnx") for path in paths):
        return None
    private_files = filter(None, map(read_private_file, paths))
    settings = next((private.comparison for private in private_files if private.comparison), None)
    if settings is None:
        return None
    descriptions = [read_description(Model(file=path)) for path in paths]
    trials = {description and description.trial_id for description in descriptions}
    if len(trials) > 1:
        return None
    return _without_code_or_attacks(settings)


def _without_code_or_attacks(settings: ComparisonSettings) -> ComparisonSettings:
    """An ONNX file cannot be attacked, and no file may choose code for a comparison to run."""
    corruptions = settings.corruptions
    if corruptions:
        names = tuple(name for name in corruptions.names if not own_functions([name]))
        corruptions = corruptions.model_copy(update={"names": names}) if names else None
    return settings.model_copy(update={"corruptions": corruptions, "attacks": []})
