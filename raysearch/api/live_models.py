"""Modules in memory as `.pt2` files, which workers can load and a run can keep."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from torch import nn

from raysearch.data import Dataset, prepare
from raysearch.errors import InputError
from raysearch.models import Classifier, export_model
from raysearch.models.classifier import UNCHANGED
from raysearch.pipeline.audit import Named, audit_spec


@contextlib.contextmanager
def as_files(models: Sequence[Named | nn.Module], data: Named, overrides: list[str]) -> Iterator[list[Named]]:
    """The models, with a temporary file in place of each module."""

    @cache
    def dataset() -> Dataset:
        own = [each for each in overrides if each.startswith("data")]
        return prepare(audit_spec(["model.pt2"], data, overrides=own).data, audit=True)

    def saved(module: nn.Module, folder: Path) -> Path:
        if any(type(each).__name__ == "GeneralizedRCNNTransform" for each in module.modules()):
            raise InputError("A detector in memory cannot be audited. Name it, and give its `weights`.")
        folder.mkdir()
        path, facts = folder / f"{type(module).__name__}.pt2", dataset()
        export_model(
            Classifier(module, *UNCHANGED), path, shape=facts.shape, classes=facts.classes, metadata={}
        )
        return path

    with tempfile.TemporaryDirectory(prefix="raysearch-audit") as folder:
        yield [
            saved(model, Path(folder, str(index))) if isinstance(model, nn.Module) else model
            for index, model in enumerate(models)
        ]
