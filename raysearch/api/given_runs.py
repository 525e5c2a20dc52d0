"""Run folders where models are asked for. Each stands for the model that `export` would write."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from raysearch.api.results import Run
from raysearch.api.trust import check_trusted, code_folder, is_users
from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.results.lookup import find_model
from raysearch.results.run_state import RunState
from raysearch.spec.recipe import HUB, LOCAL_DIR

Given = TypeVar("Given")


def is_run(model: object) -> bool:
    """A folder that is no run may merely share its name with a library's model."""
    if not isinstance(model, str | os.PathLike):
        return False
    text = os.fspath(model)
    if text.startswith((HUB, LOCAL_DIR)):
        return False
    if "://" in text:
        return not text.lower().endswith((".pt2", ".onnx"))
    if Path(text, "config.json").exists():  # A model's own folder.
        return False
    return os.path.isdir(text) and ("/" in text or Path(text, "manifest.json").exists())


@contextlib.contextmanager
def runs_as_files(
    models: Sequence[Given], overrides: Sequence[str], *, trust: bool = False
) -> Iterator[tuple[list[Given | dict[str, Any]], list[str]]]:
    """The models with a temporary export in place of each run, and `overrides` with what those need.

    Without `trust`, a run whose model needs code that is not the user's is refused.
    """
    runs = {position: Run(str(model)) for position, model in enumerate(models) if is_run(model)}
    tasks = {run.spec.task for run in runs.values()}
    if len(tasks) > 1:
        raise InputError(f"The runs have different tasks: {' and '.join(sorted(tasks))}.")
    for run in runs.values():
        function = find_model(run.state, run.shipped).configuration.model.function
        if function and not trust:
            check_trusted(run.state, [function])

    with tempfile.TemporaryDirectory(prefix="raysearch-runs") as folder:
        with_files: list[Given | dict[str, Any]] = list(models)
        for position, run in runs.items():
            with_files[position] = _exported(run.state, run.shipped, Path(folder, str(position)))
        needed = [f"task={task}" for task in tasks]
        code_folders = (_usable_code(run.state, trust) for run in runs.values())
        if code := next(filter(None, code_folders), None):
            needed.append(f"code={json.dumps(code)}")
        yield with_files, [*needed, *overrides]


def _usable_code(state: RunState, trust: bool) -> str | None:
    """The folder in which the audit finds the run's detector or corruptions."""
    functions = [function for function in state.spec.functions if trust or is_users(state, function)]
    return code_folder(state, functions)


def _exported(state: RunState, trial_id: str, folder: Path) -> dict[str, Any]:
    """A whole model if its task can write one, since that needs neither its code nor its library."""
    from raysearch.api.models import export
    from raysearch.tasks.runtime import task_runtime

    folder.mkdir()
    name = PurePosixPath(without_passwords(state.folder.location)).name
    try:
        task_runtime(state.spec.task).check_export(".pt2")
    except InputError:
        weights = folder / f"{name}.safetensors"
        export(state, trial_id, weights)
        source = find_model(state, trial_id).configuration.model
        network = source.model_dump(mode="json", exclude_defaults=True, exclude={"pretrained", "mean", "std"})
        return network | {"weights": str(weights)}
    file = folder / f"{name}.pt2"
    export(state, trial_id, file)
    return {"file": str(file), "trusted": True}
