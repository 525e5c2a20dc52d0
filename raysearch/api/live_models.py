"""Modules in memory as `.pt2` files, which workers can load and a run can keep."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import TypeAdapter
from torch import nn

from raysearch.api.models import Origin, export_as
from raysearch.errors import InputError
from raysearch.models import Classifier
from raysearch.models.classifier import UNCHANGED, Shape
from raysearch.models.export import for_export, trace
from raysearch.models.pt2 import program_bytes
from raysearch.models.sources import interface_of_module
from raysearch.models.sources.pt2_file import INTERFACE
from raysearch.pipeline.audit_arguments import Named, audit_spec
from raysearch.pipeline.preflight.manifest import read_data
from raysearch.results.lookup import find_trial
from raysearch.results.run_state import RunState
from raysearch.store.folder import Folder
from raysearch.store.interface import Interface


@contextlib.contextmanager
def as_files(
    models: Sequence[Named | nn.Module], data: Named, overrides: list[str], has_mean: bool
) -> Iterator[list[Named]]:
    """The models, with a temporary file in place of each module. `has_mean` says whether one was given."""
    with tempfile.TemporaryDirectory(prefix="raysearch-audit") as folder:
        named: list[Named] = []
        to_trace: dict[Path, nn.Module] = {}
        for number, model in enumerate(models):
            if not isinstance(model, nn.Module):
                named.append(model)
                continue
            if any(type(layer).__name__ == "GeneralizedRCNNTransform" for layer in model.modules()):
                raise InputError("A detector in memory cannot be audited. Name it, and give its `weights`.")
            path = Path(folder, str(number), f"{type(model).__name__}.pt2")
            # Its code is the caller's own, and is running already.
            named.append({"file": os.fspath(path), "trusted": True})
            origin = getattr(model, "origin", None)
            if isinstance(origin, Origin):
                state = RunState.open(Folder(origin.run))
                export_as(state, find_trial(state, origin.trial_id), model, path)
            else:
                if not has_mean:
                    check_normalisation(model)
                to_trace[path] = model
        if to_trace:
            _trace_all(to_trace, _usual_shape(data, overrides), has_mean)
        yield named


def want_normalised_pixels(models: Sequence[Named | nn.Module]) -> bool:
    """Whether all are modules in memory that do not normalise for themselves."""
    return all(isinstance(model, nn.Module) and not isinstance(model, Classifier) for model in models)


def check_normalisation(module: nn.Module) -> None:
    """Refuse a network that neither normalises for itself nor tells how it wants its pixels."""
    if not isinstance(module, Classifier) and interface_of_module(module).input.normalisation is None:
        raise InputError(
            f"How the {type(module).__name__} wants its pixels normalised is unknown. Give the `mean` and "
            "`std` that it was trained with: mean=[0], std=[1] if it takes pixels from 0 to 1."
        )


def _usual_shape(data: Named, overrides: list[str]) -> Shape:
    """That of the images for a model that tells no size."""
    settings = [setting for setting in overrides if setting.startswith("data")]
    return read_data(audit_spec([{"name": "small"}], data, overrides=settings)).shape


def _trace_all(modules: dict[Path, nn.Module], usual: Shape, has_mean: bool) -> None:
    """Each file also holds what its module told of itself."""
    for path, module in modules.items():
        interface = interface_of_module(module)
        taken = interface.input
        channels = usual[0]
        if taken.channels and not has_mean:
            channels = taken.channels
        shape = (channels, *(taken.size or usual[1:]))
        program = trace(for_export(Classifier(module, *UNCHANGED)), shape)
        told = TypeAdapter(Interface).dump_json(interface).decode()
        path.parent.mkdir()
        path.write_bytes(program_bytes(program, {INTERFACE: told}))
