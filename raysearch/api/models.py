"""A run's trained models, for use outside it."""

import os

from torch import nn

from raysearch.errors import InputError
from raysearch.evaluation.loading import trained_model
from raysearch.models import export_model
from raysearch.spec import code
from raysearch.spec.trial import Trial
from raysearch.state import RunState
from raysearch.state.lookup import find_model
from raysearch.store.records import read_weights


def load_model(state: RunState, name: str) -> nn.Module:
    return _load(state, find_model(state, name))


def export(state: RunState, name: str, to: str | os.PathLike[str]) -> None:
    if not os.fspath(to).endswith(".pt2"):
        raise InputError(f"{os.fspath(to)} should end in .pt2, which torch.export.load expects.")
    trial, data = find_model(state, name), state.manifest.data
    side = round(data.shape[1] / data.crop_fraction)
    resize = f"resize the shorter side to {side} px (bilinear), keep the centre"
    metadata = {
        "trial_id": trial.trial_id,
        "model": str(state.spec.model),
        "settings": trial.configuration.settings,
    }
    metadata["preprocessing"] = {"other_sizes": resize}
    export_model(_load(state, trial), to, shape=data.shape, classes=data.classes, metadata=metadata)


def _load(state: RunState, trial: Trial) -> nn.Module:
    spec, record = state.spec, state.record(trial)
    assert record and record.weights
    if function := spec.model.function:
        if code.code_digest(function, spec.code) != state.manifest.code[function]:
            raise InputError(f"`{function}` has been edited since this model was trained.")
        code.activate(code.collect([function], spec.code), spec.code or ".")
    return trained_model(
        spec.model,
        trial.configuration.train,
        state.manifest.data,
        read_weights(state.folder, record.trial_id, record.weights),
    )
