"""The clean test images that an audited model gets most wrong."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Prices, Result
from raysearch.evaluation.jobs import Subject
from raysearch.spec import Spec
from raysearch.store.manifest import Manifest
from raysearch.store.schemas import BYTES, EVALUATED, FLOAT, INT, MODEL_KEY, TEXT, TableSchema
from raysearch.store.table_builder import TableBuilder

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator
    from raysearch.state import RunState


@dataclass(frozen=True, kw_only=True)
class MistakesEvaluation(Evaluation):
    kind = "mistakes"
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
        return [cls(data=manifest.data.fingerprints["test"])] if spec.is_audit else []

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.samples import worst_images

        found = (
            worst_images(evaluator.model(each), evaluator.batches("test"), self.count) for each in subjects
        )
        return [{"details": {"images": images}} for images in found]

    def cost(self, prices: Prices, models: int) -> float:
        return models * prices.data.sizes["test"] * prices.forward

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        classes, paths = state.manifest.data.classes, state.paths("test")
        for _, model, (score,) in results:
            for found in score.details["images"]:
                row = {key: found[key] for key in ("image", "probability", "loss")}
                row |= {"class_name": classes[found["label"]], "predicted": classes[found["predicted"]]}
                row |= {
                    "path": paths[found["image"]] if paths else None,
                    "png": base64.b64decode(found["png"]),
                }
                tables.add("mistakes", model.columns, row)
