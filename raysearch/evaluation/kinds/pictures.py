"""The evaluations that keep pictures for the report: training samples, mistakes, damage and boxes."""

import base64
from dataclasses import dataclass
from statistics import median_high
from typing import ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, RunView, TimeEstimates, add_summary
from raysearch.evaluation.models import ListedModel
from raysearch.evaluation.outcomes import matches_of
from raysearch.spec import Spec
from raysearch.spec.corruptions import own_functions, parts_of
from raysearch.store.manifest import Manifest
from raysearch.store.schemas import (
    BYTES,
    CONFIGURATION,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    TableBuilder,
    TableSchema,
    floats,
)

DAMAGE_IMAGES = 32
SIZE_COLUMNS = {"map_small": "small", "map_medium": "medium", "map_large": "large"}


@dataclass(frozen=True, kw_only=True)
class SamplesEvaluation(Evaluation):
    """A strip of training images under each pick's augmentation, the baseline's included."""

    kind = "samples"
    tables: ClassVar = {"samples": TableSchema(("family",), {**CONFIGURATION, "png": BYTES})}
    shares_images = True

    split: str

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return [cls(split="train", data=manifest.data.fingerprints["train"])]

    def applies_to(self, model: ListedModel) -> bool:
        return model.leads and model.evaluated.configuration is not None

    def cost(self, times: TimeEstimates, models: int) -> float:
        return 0.0

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        for _, model, (score,) in results:
            key = {column: model.columns[column] for column in ("family", "config_id")}
            tables.add("samples", key, label=model.label, png=base64.b64decode(score.details["png"]))


@dataclass(frozen=True, kw_only=True)
class MistakesEvaluation(Evaluation):
    """The clean test images that an audited model gets most wrong."""

    kind = "mistakes"
    suits_every_task = False
    tables: ClassVar = {
        "mistakes": TableSchema(
            (*MODEL_KEY, "image"),
            {**EVALUATED, "image": INT, "path": TEXT, "class_name": TEXT, "predicted": TEXT}
            | {"probability": FLOAT, "loss": FLOAT, "png": BYTES},
        )
    }

    count: int = 24

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        if not spec.audited_models:
            return []
        return [cls(data=manifest.data.fingerprints["test"])]

    def cost(self, times: TimeEstimates, models: int) -> float:
        return times.data.sizes["test"] * (times.decode + models * times.forward)

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        classes = state.manifest.data.classes
        paths = state.paths("test")
        for _, model, (score,) in results:
            for found in score.details["images"]:
                row = {key: found[key] for key in ("image", "probability", "loss")}
                row |= {"class_name": classes[found["label"]], "predicted": classes[found["predicted"]]}
                row |= {
                    "path": paths[found["image"]] if paths else None,
                    "png": base64.b64decode(found["png"]),
                }
                tables.add("mistakes", model.columns, row)


@dataclass(frozen=True, kw_only=True)
class DamageEvaluation(Evaluation):
    """A few of the first test images, clean and corrupted side by side, on which a corruption did harm."""

    kind = "damage"
    tables: ClassVar = {
        "damage": TableSchema(
            (*MODEL_KEY, "corruption"),
            {**EVALUATED, "corruption": TEXT, "severity": INT, "image": INT, "path": TEXT}
            | {"class_name": TEXT, "predicted": TEXT, "probability": FLOAT, "png": BYTES},
        )
    }
    shares_images = True

    names: tuple[str, ...]
    severity: int
    code: tuple[str, ...]
    """The digest of each corruption that is the user's own."""
    images: int

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        settings = spec.final.corruptions
        facts = manifest.corruptions
        if settings is None or facts is None or not spec.conventions.pictures_damage:
            return []
        return [
            cls(
                data=manifest.data.fingerprints["test"],
                names=settings.names,
                severity=median_high(settings.severities),
                code=tuple(manifest.code[function] for function in own_functions(settings.names)),
                images=min(DAMAGE_IMAGES, facts.images, manifest.data.sizes["test"]),
            )
        ]

    @property
    def methods(self) -> list[str]:
        return [*super().methods, *(f"corruption {name}" for name in parts_of(self.names))]

    def applies_to(self, model: ListedModel) -> bool:
        return model.leads

    def cost(self, times: TimeEstimates, models: int) -> float:
        return self.images * sum(times.corrupt(name) + models * times.forward for name in self.names)

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        paths = state.paths("test")
        for evaluation, model, (score,) in results:
            for found in score.details["images"]:
                row = {
                    "path": paths[found["image"]] if paths else None,
                    "png": base64.b64decode(found["png"]),
                }
                tables.add("damage", model.columns, found, row, severity=evaluation.severity)


@dataclass(frozen=True, kw_only=True)
class BoxesEvaluation(Evaluation):
    """A detector's AP by overlap and by size on the clean test images, and some of those with their boxes."""

    kind = "boxes"
    suits_every_task = False
    tables: ClassVar = {"box_samples": TableSchema(MODEL_KEY, {**EVALUATED, "png": BYTES})}
    summary_columns: ClassVar = floats("map50", "map75", *SIZE_COLUMNS)

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return [cls(data=manifest.data.fingerprints["test"])]

    def cost(self, times: TimeEstimates, models: int) -> float:
        return times.data.sizes["test"] * (times.decode + models * times.forward)

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        for _, model, (score,) in results:
            whole = matches_of(score, "all")
            sizes = {column: matches_of(score, size).mean() for column, size in SIZE_COLUMNS.items()}
            add_summary(tables, model, map50=whole.mean(0.5), map75=whole.mean(0.75), **sizes)
            tables.add("box_samples", model.columns, png=base64.b64decode(score.details["png"]))
