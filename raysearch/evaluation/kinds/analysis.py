"""The frequency analyses of the picks. Frequencies and radii are in cycles per image."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, RunView, TimeEstimates
from raysearch.evaluation.models import DATA_ALONE, ListedModel
from raysearch.spec import Spec
from raysearch.spec.final import Analyses, AnalysisName
from raysearch.store.manifest import Manifest
from raysearch.store.schemas import (
    COUNTS,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    TableBuilder,
    TableSchema,
    floats,
)

ANALYSIS_TABLES: dict[str, TableSchema] = {
    # The first-layer columns are null for a model without a convolution.
    "heat_map": TableSchema(
        (*MODEL_KEY, "frequency_y", "frequency_x"),
        {**EVALUATED, "frequency_y": INT, "frequency_x": INT}
        | floats("norm", "error", "first_layer_change", "first_layer_relative_change"),
    ),
    # `band`: low keeps the rings up to and including `radius`, and high the rest.
    "band_accuracy": TableSchema(
        (*MODEL_KEY, "band", "radius"), {**EVALUATED, "band": TEXT, "radius": INT, **COUNTS}
    ),
    "filters": TableSchema(
        (*MODEL_KEY, "filter", "channel", "row", "column"),
        {**EVALUATED, "filter": INT, "channel": INT, "row": INT, "column": INT, "weight": FLOAT},
    ),
    # Of the data, not of a model. `images`: original or balanced.
    "spectrum": TableSchema(
        ("images", "ring"), {"images": TEXT, "ring": INT, **floats("radius", "power", "share", "entropy")}
    ),
    "spectrum_fit": TableSchema(
        ("images",), {"images": TEXT, **floats("tau", "scale", "alpha", "entropy"), "pareto_radius": INT}
    ),
    # `rank`: 0 is the strongest coefficient and 1 the weakest. With a `patch` side, radii are per patch.
    "gradient_spectrum": TableSchema(
        (*MODEL_KEY, "rank", "radius"), {**EVALUATED, **floats("rank", "radius", "density"), "patch": INT}
    ),
    # `band`: whole, or low or high of `radius`. `loss` is null where it overflowed.
    "landscape": TableSchema(
        (*MODEL_KEY, "band", "y", "x"), {**EVALUATED, "band": TEXT, "radius": INT, **floats("y", "x", "loss")}
    ),
    # What an analysis had to leave out, and why. The model's columns are null for the data's spectrum.
    "analysis_notes": TableSchema((*MODEL_KEY, "analysis"), {**EVALUATED, "analysis": TEXT, "note": TEXT}),
}

ANALYSIS_SETTINGS: dict[AnalysisName, tuple[str, ...]] = {
    "heat_map": ("images", "norm", "max_frequency"),
    "band_accuracy": ("images",),
    "filters": (),
    "spectrum": ("images", "tau"),
    "gradient_spectrum": ("images",),
    "landscape": ("images", "grid"),
}
"""The fields of `Analyses` that each analysis depends on, and so that its id hashes."""


@dataclass(frozen=True, kw_only=True)
class AnalysisEvaluation(Evaluation):
    """One frequency analysis of a model, or of the data alone."""

    kind = "analysis"
    suits_every_task = False
    tables: ClassVar = ANALYSIS_TABLES

    split: str
    name: AnalysisName
    analyses: Analyses

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        wanted = manifest.analyses or spec.final.analyses
        data = manifest.data
        if wanted is None:
            return []
        analyses = wanted.model_copy(update={"images": min(wanted.images, data.sizes["test"])})
        return [
            cls(split="test", data=data.fingerprints["test"], name=name, analyses=analyses)
            for name in wanted.names
        ]

    @property
    def settings(self) -> dict[str, Any]:
        relevant = {key: getattr(self.analyses, key) for key in ANALYSIS_SETTINGS[self.name]}
        return super().settings | {"analyses": relevant}

    @property
    def methods(self) -> list[str]:
        return [*super().methods, f"analysis {self.name}"]

    def applies_to(self, model: ListedModel) -> bool:
        return model is DATA_ALONE if self.name == "spectrum" else model.leads

    def cost(self, times: TimeEstimates, models: int) -> float:
        passes = times.analysis_passes(self.name, self.analyses)
        return models * passes * self.analyses.images * times.forward

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        names = [planned.name for planned in cls.for_final_stage(state.spec, state.manifest)]
        in_order = sorted(results, key=lambda result: names.index(result.evaluation.name))
        for analysis, model, (score,) in in_order:
            for name, table in score.details["tables"].items():
                for values in zip(*table.values(), strict=True):
                    tables.add(name, model.columns, dict(zip(table, values, strict=True)))
            if note := score.details["note"]:
                tables.add("analysis_notes", model.columns, analysis=analysis.name, note=note)
