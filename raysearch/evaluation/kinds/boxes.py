"""A detector's AP by overlap and by size on the clean test images, and some of those with their boxes."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Prices, Result, add_summary
from raysearch.evaluation.jobs import Subject
from raysearch.spec import Spec
from raysearch.statistics.per_image import matches_of
from raysearch.store.manifest import Manifest
from raysearch.store.schemas import BYTES, EVALUATED, MODEL_KEY, TableSchema, floats
from raysearch.store.table_builder import TableBuilder

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator
    from raysearch.state import RunState

SIZE_COLUMNS = {"map_small": "small", "map_medium": "medium", "map_large": "large"}


@dataclass(frozen=True, kw_only=True)
class BoxesEvaluation(Evaluation):
    kind = "boxes"
    tasks = ("detection",)
    tables: ClassVar = {"box_samples": TableSchema(MODEL_KEY, {**EVALUATED, "png": BYTES})}
    summary_columns: ClassVar = floats("map50", "map75", *SIZE_COLUMNS)

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        return [cls(data=manifest.data.fingerprints["test"])]

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.box_scoring import by_size

        names = evaluator.context.data.classes
        return [by_size(evaluator.model(each), evaluator.batches("test"), names) for each in subjects]

    def cost(self, prices: Prices, models: int) -> float:
        return models * prices.data.sizes["test"] * prices.forward

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        for _, model, (score,) in results:
            whole = matches_of(score, "all")
            sizes = {column: matches_of(score, size).mean() for column, size in SIZE_COLUMNS.items()}
            add_summary(tables, model, map50=whole.mean(0.5), map75=whole.mean(0.75), **sizes)
            tables.add("box_samples", model.columns, png=base64.b64decode(score.details["png"]))
