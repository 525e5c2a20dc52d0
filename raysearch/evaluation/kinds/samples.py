"""A strip of training images under each pick's augmentation, the baseline's included."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from raysearch.evaluation.base import EVERY_TASK, Evaluation, Measured, Prices, Result
from raysearch.evaluation.jobs import ScoredModel, Subject
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest
from raysearch.store.schemas import (
    BYTES,
    CONFIGURATION,
    TableSchema,
)
from raysearch.store.table_builder import TableBuilder

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator
    from raysearch.state import RunState


@dataclass(frozen=True, kw_only=True)
class SamplesEvaluation(Evaluation):
    kind = "samples"
    tasks = EVERY_TASK
    tables: ClassVar = {"samples": TableSchema(("family",), {**CONFIGURATION, "png": BYTES})}
    shares_images = True

    split: str

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return [cls(split="train", data=manifest.data.fingerprints["train"])]

    def applies_to(self, model: ScoredModel) -> bool:
        return model.leads and model.subject.configuration is not None

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.samples import sample_strip

        configurations = filter(None, (subject.configuration for subject in subjects))
        return [{"details": {"png": sample_strip(each, evaluator.context.data)}} for each in configurations]

    def cost(self, prices: Prices, models: int) -> float:
        return 0.0

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        for _, model, (score,) in results:
            key = {column: model.columns[column] for column in ("family", "config_id")}
            tables.add("samples", key, label=model.label, png=base64.b64decode(score.details["png"]))
