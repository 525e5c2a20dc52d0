"""Common Corruptions on the test images, one cell (a corruption at a severity) at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Outcome, Prices, Result, add_summary
from raysearch.evaluation.jobs import Subject
from raysearch.spec import BASELINE, Spec
from raysearch.spec.final import BENCHMARK, CORRUPTION_GROUPS, CORRUPTIONS, SEVERITIES
from raysearch.statistics.corruption_error import ALEXNET, corruption_errors, mean_errors, mean_over
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import (
    BOOL,
    COUNTS,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    TableSchema,
    counts,
    floats,
)
from raysearch.store.table_builder import TableBuilder

if TYPE_CHECKING:
    from raysearch.evaluation.evaluator import Evaluator
    from raysearch.evaluation.scoring import Batches
    from raysearch.state import RunState

GROUP_OF = {name: group for group, names in CORRUPTION_GROUPS.items() for name in names}


@dataclass(frozen=True, kw_only=True)
class CorruptionEvaluation(Evaluation):
    kind = "corruption"
    tables: ClassVar = {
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
    }
    summary_columns: ClassVar = (
        {"corruption_source": TEXT, "normalized_by": TEXT}
        | floats("corruption_accuracy", "corruption_accuracy_19", "mce", "mce_without_noise", "mce_alexnet")
        | floats(*(f"mce_{group}" for group in CORRUPTION_GROUPS))
    )
    shares_images = True

    source: str
    """`official` or `generated`."""
    images: int
    balanced_images: bool
    name: str
    severity: int

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        settings, facts = spec.final.corruptions, manifest.corruptions
        if settings is None or facts is None:
            return []
        return [
            cls(
                data=facts.fingerprint,
                source=facts.source,
                images=facts.images,
                balanced_images=spec.final.balanced_images,
                name=name,
                severity=severity,
            )
            for name in settings.names
            for severity in SEVERITIES
        ]

    @property
    def methods(self) -> list[str]:
        generated = [f"corruption {self.name}"] * (self.source == "generated")
        return [*super().methods, *generated, *["evaluation balanced"] * self.balanced_images]

    def measure(self, evaluator: "Evaluator", subjects: Sequence[Subject]) -> list[Result]:
        from raysearch.evaluation.scoring import on_shared_images

        models = [evaluator.model(subject) for subject in subjects]
        conditions = {"": False, "balanced": True} if self.balanced_images else {"": False}
        return on_shared_images(models, self._batches(evaluator), conditions)

    def _batches(self, evaluator: "Evaluator") -> "Batches":
        from raysearch.evaluation.scoring import chunk_size, corrupted

        context, device = evaluator.context, evaluator.hardware.device
        if context.official is None:
            return corrupted(evaluator.batches("test", stop=self.images), self.name, self.severity)
        batches = context.official.batches(self.name, self.severity, chunk_size(context.data.shape))
        return ((images.to(device), labels.to(device)) for images, labels in batches)

    def cost(self, prices: Prices, models: int) -> float:
        generating = prices.corrupt(self.name) if self.source == "generated" else 0.0
        return self.images * (generating + models * (1 + self.balanced_images) * prices.forward)

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        yield Outcome("test", "corruption", f"{self.name}/{self.severity}", scores[0].correct())

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: "RunState") -> None:
        by_model: dict[tuple[str, ...], list[Measured]] = defaultdict(list)
        for result in results:
            cell, model, (score,) = result
            by_model[tuple(model.columns[column] for column in MODEL_KEY)].append(result)
            row = {"corruption": cell.name, "severity": cell.severity, "benchmark": cell.name in BENCHMARK}
            row |= {"evaluation_id": cell.evaluation_id, "source": cell.source}
            if cell.balanced_images:
                row["balanced_images_accuracy"] = score.correct("balanced").mean()
            tables.add("corruptions", model.columns, row, counts(score.correct()))
        settings = state.spec.final.corruptions
        normalizer = (settings and settings.normalize_by) or BASELINE
        seeds = [model for model in state.finalists() if model.columns["family"] == normalizer]
        divisors = _divisors([by_model.get((normalizer, seed.columns["trial_id"]), []) for seed in seeds])
        for cells in by_model.values():
            _add_errors(tables, cells, divisors, normalizer, state.manifest)


def _accuracies(cells: list[Measured], condition: str = "") -> dict[str, float]:
    """One model's mean over the severities, for each corruption that has all five."""
    found = defaultdict(list)
    for cell, _, (score,) in cells:
        if condition in score.bits:
            found[cell.name].append(score.correct(condition).mean())
    return {name: fmean(values) for name, values in found.items() if len(values) == len(SEVERITIES)}


def _divisors(seeds: list[list[Measured]]) -> dict[str, float]:
    """The errors that CE divides by: the normalizer's, averaged over its seeds."""
    accuracies = [_accuracies(cells) for cells in seeds]
    complete = set.intersection(*map(set, accuracies)) if accuracies else set()
    return {name: fmean(1 - seed[name] for seed in accuracies) for name in complete}


def _add_errors(
    tables: TableBuilder,
    cells: list[Measured],
    divisors: dict[str, float],
    normalizer: str,
    manifest: Manifest,
) -> None:
    model, accuracies, facts = cells[0].model, _accuracies(cells), manifest.corruptions
    if not accuracies or facts is None:
        return
    errors = {name: 1 - accuracy for name, accuracy in accuracies.items()}
    ce = corruption_errors(errors, divisors)
    alexnet = corruption_errors(errors, ALEXNET) if facts.name == "ImageNet-C" else {}
    for name, error in errors.items():
        row = {"corruption": name, "group": GROUP_OF.get(name, "extra"), "benchmark": name in BENCHMARK}
        row |= {"error": error, "ce": ce.get(name), "ce_alexnet": alexnet.get(name)}
        tables.add("corruption_errors", model.columns, row, source=facts.source)
    add_summary(
        tables,
        model,
        corruption_source=facts.source,
        normalized_by=normalizer,
        corruption_accuracy=mean_over(accuracies, BENCHMARK),
        corruption_accuracy_19=mean_over(accuracies, CORRUPTIONS),
        balanced_images_corruption_accuracy=mean_over(_accuracies(cells, "balanced"), BENCHMARK),
        mce_alexnet=mean_over(alexnet, BENCHMARK),
        **mean_errors(ce),
    )
