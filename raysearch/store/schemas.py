"""The Arrow schema and unique key of the search's tables. Each kind of evaluation declares its own.

Accuracies are fractions from 0 to 1.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raysearch.spec.metrics import trial_scores

if TYPE_CHECKING:
    from raysearch.statistics.per_image import PerImage

TEXT, INT, FLOAT, BOOL, BYTES = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.binary()
Columns = dict[str, pa.DataType]


@dataclass(frozen=True)
class TableSchema:
    key: tuple[str, ...]
    columns: Columns
    has_settings: bool = False
    """Whether the spec adds a column for each setting, such as `patch_gaussian_width`."""


def floats(*names: str) -> Columns:
    return dict.fromkeys(names, FLOAT)


COUNTS = {"correct": INT, "total": INT, "accuracy": FLOAT}
CONFIGURATION = {"family": TEXT, "config_id": TEXT, "label": TEXT}
"""`label` names a configuration for people: `W 16, σ 0.3`."""
EVALUATED = {
    "trial_id": TEXT,
    "family": TEXT,
    "config_id": TEXT,
    "seed": INT,
    "selected": BOOL,
    "reference": BOOL,
}
"""A model of the final stage. A reference has its name as `family`, and no `config_id` or `seed`."""
MODEL_KEY = ("family", "trial_id")


def counts(correct: "PerImage") -> dict[str, Any]:
    """The values of `COUNTS`. A detector's images are not right or wrong, so it has no `correct`."""
    right = int(correct.sum()) if isinstance(correct, np.ndarray) else None
    return {"correct": right, "total": len(correct), "accuracy": float(correct.mean())}


def search_schemas() -> dict[str, TableSchema]:
    """The tables of the trials and of the rule, which have a column for each metric."""
    scores = trial_scores()
    return {
        "trials": TableSchema(
            MODEL_KEY,
            {"trial_id": TEXT, **CONFIGURATION, "seed": INT, "status": TEXT, "split": TEXT, **floats(*scores)}
            | {"eligible": BOOL, "train_seconds": FLOAT, "device": TEXT, "precision": TEXT, "error": TEXT}
            | {"start_id": TEXT, "original_accuracy": FLOAT, "repeat": BOOL},
            has_settings=True,
        ),
        "epochs": TableSchema(
            ("trial_id", "epoch"),
            {"trial_id": TEXT, "epoch": INT, **floats("loss", "lr", "seconds", "validation_accuracy")}
            | {"validation_images": INT},
        ),
        "starts": TableSchema(
            ("start_id",), {"start_id": TEXT, "seed": INT, "step": INT, "train_seconds": FLOAT}
        ),
        "selection": TableSchema(
            ("family",),
            {**CONFIGURATION, "min_clean_accuracy": FLOAT, "meets_minimum": BOOL, "overall": BOOL}
            | {"seeds": INT, **floats(*scores, *(f"{score}_std" for score in scores), "win_probability")},
            has_settings=True,
        ),
        "configurations": TableSchema(
            ("family", "config_id"),
            {**CONFIGURATION, "seeds": INT, **floats(*scores), "outcome": TEXT}
            | floats(*(f"{score}_{end}" for score in scores for end in ("low", "high")))
            | floats("meets_minimum_probability", "win_probability"),
            has_settings=True,
        ),
        # Which images each model got right: `numpy.packbits` of `total` booleans, in the order of `labels`.
        # A detector has `matches` in place of `bits`.
        "outcomes": TableSchema(
            ("trial_id", "split", "measure", "cell"),
            {"trial_id": TEXT, "split": TEXT, "measure": TEXT, "cell": TEXT, "total": INT, "bits": BYTES}
            | {"matches": BYTES},
        ),
        "labels": TableSchema(
            ("split", "image"), {"split": TEXT, "image": INT, "label": INT, "path": TEXT, "group": INT}
        ),
    }
