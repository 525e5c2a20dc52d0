"""A run's trained models, for use outside it."""

import os

from torch import nn

from raysearch.errors import InputError
from raysearch.evaluation.loading import trained_model
from raysearch.models import export_model
from raysearch.spec import code
from raysearch.spec.trial import Trial
from raysearch.tables import Ledger
from raysearch.tables.lookup import find_model


def load_model(ledger: Ledger, name: str) -> nn.Module:
    return _load(ledger, find_model(ledger, name))


def export(ledger: Ledger, name: str, to: str | os.PathLike[str]) -> None:
    if not os.fspath(to).endswith(".pt2"):
        raise InputError(f"{os.fspath(to)} should end in .pt2, which torch.export.load expects.")
    trial, data = find_model(ledger, name), ledger.manifest.data
    side = round(data.shape[1] / data.crop_fraction)
    resize = f"resize the shorter side to {side} px (bilinear), keep the centre"
    metadata = {
        "trial_id": trial.trial_id,
        "model": str(ledger.spec.model),
        "settings": trial.configuration.settings,
    }
    metadata["preprocessing"] = {"other_sizes": resize}
    export_model(_load(ledger, trial), to, shape=data.shape, classes=data.classes, metadata=metadata)


def _load(ledger: Ledger, trial: Trial) -> nn.Module:
    spec, record = ledger.spec, ledger.record(trial)
    assert record is not None
    if function := spec.model.function:
        if code.code_digest(function, spec.code) != ledger.manifest.code[function]:
            raise InputError(f"`{function}` has been edited since this model was trained.")
        code.activate(code.collect([function], spec.code), spec.code or ".")
    return trained_model(
        spec.model, trial.configuration.train, ledger.manifest.data, ledger.records.weights(record)
    )
