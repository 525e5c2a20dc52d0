"""The Arrow schema and unique key of every table in `results/`. Accuracies are fractions from 0 to 1."""

from dataclasses import dataclass

import pyarrow as pa

from raysearch.spec.final import CORRUPTION_GROUPS

TEXT, INT, FLOAT, BOOL, BYTES = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.binary()


@dataclass(frozen=True)
class TableSchema:
    key: tuple[str, ...]
    columns: dict[str, pa.DataType]
    has_settings: bool = False
    """Whether the spec adds a column for each setting, such as `patch_gaussian_width`."""


def floats(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, FLOAT)


SCORES = ("clean_accuracy", "gaussian_accuracy", "relative_robustness", "pgd_accuracy")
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

TABLES: dict[str, TableSchema] = {
    "trials": TableSchema(
        MODEL_KEY,
        {"trial_id": TEXT, **CONFIGURATION, "seed": INT, "status": TEXT, "split": TEXT, **floats(*SCORES)}
        | {"eligible": BOOL, "train_seconds": FLOAT, "device": TEXT, "precision": TEXT, "error": TEXT},
        has_settings=True,
    ),
    "epochs": TableSchema(
        ("trial_id", "epoch"), {"trial_id": TEXT, "epoch": INT, **floats("loss", "lr", "seconds")}
    ),
    "gaussian": TableSchema(
        ("trial_id", "split", "sigma"),
        {"trial_id": TEXT, "split": TEXT, "sigma": FLOAT, **COUNTS, "top_class_share": FLOAT},
    ),
    "selection": TableSchema(
        ("family",),
        {**CONFIGURATION, "min_clean_accuracy": FLOAT, "meets_minimum": BOOL, "overall": BOOL, "seeds": INT}
        | floats(*SCORES, *(f"{score}_std" for score in SCORES), "win_probability"),
        has_settings=True,
    ),
    "configurations": TableSchema(
        ("family", "config_id"),
        {**CONFIGURATION, "seeds": INT, **floats(*SCORES), "outcome": TEXT}
        | floats(*(f"{score}_{end}" for score in SCORES for end in ("low", "high")))
        | floats("meets_minimum_probability", "win_probability"),
        has_settings=True,
    ),
    "corruptions": TableSchema(
        (*MODEL_KEY, "corruption", "severity"),
        {**EVALUATED, "evaluation_id": TEXT, "corruption": TEXT, "severity": INT, "benchmark": BOOL}
        | {"source": TEXT, **COUNTS, "balanced_images_accuracy": FLOAT},
    ),
    "corruption_errors": TableSchema(
        (*MODEL_KEY, "corruption"),
        {**EVALUATED, "corruption": TEXT, "group": TEXT, "benchmark": BOOL, "source": TEXT}
        | floats("error", "ce", "ce_alexnet"),
    ),
    "attacks": TableSchema(
        (*MODEL_KEY, "evaluation_id"),
        {**EVALUATED, "evaluation_id": TEXT, "attack": TEXT, "norm": TEXT, "eps": FLOAT, "steps": INT}
        | {"screen": BOOL, "threat_model": TEXT, "standard": BOOL, **COUNTS, "warnings": TEXT},
    ),
    "attack_images": TableSchema(
        (*MODEL_KEY, "evaluation_id", "image"),
        {**EVALUATED, "evaluation_id": TEXT, "image": INT, "robust": BOOL, "broken_by": TEXT},
    ),
    "summary": TableSchema(
        MODEL_KEY,
        {**EVALUATED, "label": TEXT, "corruption_source": TEXT, "normalized_by": TEXT}
        | floats("test_accuracy", "test_gaussian_accuracy", "corruption_accuracy", "corruption_accuracy_19")
        | floats("mce", "mce_without_noise", "mce_alexnet", *(f"mce_{group}" for group in CORRUPTION_GROUPS))
        | floats("balanced_images_accuracy", "balanced_images_corruption_accuracy"),
        has_settings=True,
    ),
    "classes": TableSchema(
        (*MODEL_KEY, "class_name"),
        {**EVALUATED, "class_name": TEXT, "total": INT, **floats("test_accuracy", "test_gaussian_accuracy")},
    ),
    # Which images each model got right: `numpy.packbits` of `total` booleans, in the order of `labels`.
    # `measure` and `cell`: clean and ""; gaussian and "0.1"; pgd and ""; corruption and "fog/3";
    # attack and its `evaluation_id`.
    "outcomes": TableSchema(
        ("trial_id", "split", "measure", "cell"),
        {"trial_id": TEXT, "split": TEXT, "measure": TEXT, "cell": TEXT, "total": INT, "bits": BYTES},
    ),
    "labels": TableSchema(("split", "image"), {"split": TEXT, "image": INT, "label": INT}),
    # A PNG strip of training images under each pick's augmentation, the baseline's included.
    "samples": TableSchema(("family",), {**CONFIGURATION, "png": BYTES}),
}
