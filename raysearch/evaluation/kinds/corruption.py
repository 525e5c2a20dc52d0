"""Corruptions of the test images, one cell (a corruption at a severity) at a time, and those that select."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Self

from raysearch.evaluation.base import Evaluation, Measured, Outcome, RunView, TimeEstimates, add_summary
from raysearch.evaluation.corruption_error import ALEXNET, corruption_errors, mean_errors, mean_over
from raysearch.evaluation.models import ListedModel
from raysearch.evaluation.outcomes import counts, outcome_of
from raysearch.evaluation.spread import Window, spread
from raysearch.spec import BASELINE, Spec
from raysearch.spec.corruptions import (
    BENCHMARK,
    CORRUPTION_GROUPS,
    CORRUPTIONS,
    EXTRA,
    SEVERITIES,
    own_functions,
    parts_of,
)
from raysearch.spec.final import Corruptions
from raysearch.spec.identity import digest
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
    TableBuilder,
    TableSchema,
    floats,
)

GROUP_OF = {name: group for group, names in (CORRUPTION_GROUPS | {"extra": EXTRA}).items() for name in names}


@dataclass(frozen=True, kw_only=True)
class CorruptionEvaluation(Evaluation):
    """One corruption at one severity, on `images` of the test set: its first, or those of a `window`."""

    kind = "corruption"
    tables: ClassVar = {
        "corruptions": TableSchema(
            (*MODEL_KEY, "corruption", "severity"),
            {**EVALUATED, "evaluation_id": TEXT, "corruption": TEXT, "severity": INT, "benchmark": BOOL}
            | {"source": TEXT, **COUNTS, "balanced_images_accuracy": FLOAT, "trained_on": BOOL},
        ),
        "corruption_errors": TableSchema(
            (*MODEL_KEY, "corruption"),
            {**EVALUATED, "corruption": TEXT, "group": TEXT, "benchmark": BOOL, "source": TEXT}
            | floats("error", "ce", "ce_alexnet")
            | {"trained_on": BOOL},
        ),
    }
    summary_columns: ClassVar = (
        {"corruption_source": TEXT, "normalized_by": TEXT, "trained_corruptions": TEXT}
        | floats("corruption_accuracy", "corruption_accuracy_19", "corruption_accuracy_subset")
        | floats("mce", "mce_without_noise", "mce_alexnet")
        | floats(*(f"mce_{group}" for group in CORRUPTION_GROUPS))
        | floats("mpc", "rpc")
    )
    shares_images = True

    source: str
    """`official` or `generated`."""
    images: int
    balanced_images: bool
    name: str
    severity: int
    code: str | None = None
    """The digest of a user's own corruption."""
    pixels: str | None = None
    """The digest of an official cell."""
    window: Window | None = None

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        settings = spec.final.corruptions
        corruptions = manifest.corruptions
        if settings is None or corruptions is None:
            return []
        cells = []
        size = manifest.data.sizes["test"]
        windows = {}
        if settings.spread:
            windows = spread(settings.names, settings.severities, corruptions.images, size)
        for name, severity in itertools.product(settings.names, settings.severities):
            is_official = corruptions.source == "official" and name in CORRUPTIONS
            cell = cls(
                data=corruptions.fingerprint if is_official else manifest.data.fingerprints["test"],
                source="official" if is_official else "generated",
                images=corruptions.images,
                balanced_images=spec.final.balanced_images,
                name=name,
                severity=severity,
                code=_code(name, manifest),
                window=windows.get((name, severity)),
                pixels=corruptions.digests[name][severity - 1] if name in corruptions.digests else None,
            )
            cells.append(cell)
        return cells

    @property
    def methods(self) -> list[str]:
        methods = super().methods
        if self.source == "generated":
            methods += _methods(self.name)
        if self.balanced_images:
            methods.append("evaluation balanced")
        return methods

    def cost(self, times: TimeEstimates, models: int) -> float:
        generating = times.corrupt(self.name) if self.source == "generated" else 0.0
        passes = 2 if self.balanced_images else 1
        return self.images * (times.decode + generating + models * passes * times.forward)

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        yield Outcome(
            "test", "corruption", f"{self.name}/{self.severity}", outcome_of(scores[0]), self.window
        )

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        by_model: dict[tuple[str, ...], list[Measured]] = defaultdict(list)
        for result in results:
            cell, model, (score,) = result
            by_model[tuple(model.columns[column] for column in MODEL_KEY)].append(result)
            row = {"corruption": cell.name, "severity": cell.severity, "benchmark": cell.name in BENCHMARK}
            row |= {"evaluation_id": cell.evaluation_id, "source": cell.source}
            row["trained_on"] = _trained_on(model, cell.name)
            if cell.balanced_images:
                row["balanced_images_accuracy"] = outcome_of(score, "balanced").mean()
            tables.add("corruptions", model.columns, row, counts(outcome_of(score)))
        if (settings := state.spec.final.corruptions) is None:
            return
        normalizer = settings.normalize_by or BASELINE
        seeds = [model for model in state.finalists() if model.columns["family"] == normalizer]
        if not state.spec.task_spec.counts_errors:  # 1 − mAP is no error rate, so it gives no CE.
            seeds = []
        divisors = _divisors([by_model[normalizer, seed.columns["trial_id"]] for seed in seeds], settings)
        for cells in by_model.values():
            _add_errors(tables, cells, divisors, settings, state)
            if not state.spec.task_spec.counts_errors:
                _add_mpc(tables, cells, settings, state)


def _code(name: str, manifest: Manifest) -> str | None:
    """The digest of the user's own corruption, or of those in a stack."""
    digests = [manifest.code[function] for function in own_functions([name])]
    return digest(digests) if len(digests) > 1 else next(iter(digests), None)


def _methods(name: str) -> list[str]:
    return [f"corruption {part}" for part in parts_of([name])]


def _trained_on(model: ListedModel, name: str) -> bool | None:
    """Not known of a model that was trained elsewhere."""
    configuration = model.evaluated.configuration
    return configuration.trained_on(name) if configuration else None


def _add_mpc(tables: TableBuilder, cells: list[Measured], settings: Corruptions, state: RunView) -> None:
    """Michaelis et al.'s mean over the 75 cells, and its share of the clean score on the same images."""
    (cell, model, _), *_ = cells
    mpc = mean_over(_accuracies(cells, settings), BENCHMARK) if settings.severities == SEVERITIES else None
    score = state.test_score(model.evaluated)
    clean = float(outcome_of(score)[: cell.images].mean()) if score else 0.0
    if mpc is not None:
        add_summary(tables, model, mpc=mpc, rpc=mpc / clean if clean > 0 else None)


def _accuracies(cells: list[Measured], settings: Corruptions, condition: str = "") -> dict[str, float]:
    """One model's mean over the severities, for each corruption that has all that were asked for."""
    found = defaultdict(list)
    for cell, _, (score,) in cells:
        if condition in score.bits | score.matches:
            found[cell.name].append(outcome_of(score, condition).mean())
    return {name: fmean(values) for name, values in found.items() if len(values) == len(settings.severities)}


def _divisors(seeds: list[list[Measured]], settings: Corruptions) -> dict[str, float]:
    """The errors that CE divides by: the normalizer's, averaged over its seeds."""
    accuracies = [_accuracies(cells, settings) for cells in seeds]
    complete = set.intersection(*map(set, accuracies)) if accuracies else set()
    return {name: fmean(1 - seed[name] for seed in accuracies) for name in complete}


def _add_errors(
    tables: TableBuilder,
    cells: list[Measured],
    divisors: dict[str, float],
    settings: Corruptions,
    state: RunView,
) -> None:
    accuracies = _accuracies(cells, settings)
    corruptions = state.manifest.corruptions
    if not accuracies or corruptions is None:
        return
    model = cells[0].model
    sources = {cell.name: cell.source for cell, _, _ in cells}
    has_all_severities = settings.severities == SEVERITIES
    errors = {name: 1 - accuracy for name, accuracy in accuracies.items()}
    ce = corruption_errors(errors, divisors)
    alexnet = {}
    if corruptions.name == "ImageNet-C" and has_all_severities:
        alexnet = corruption_errors(errors, ALEXNET)
    for name, error in errors.items():
        row = {"corruption": name, "group": GROUP_OF.get(name, "other"), "benchmark": name in BENCHMARK}
        row |= {"error": error, "ce": ce.get(name), "ce_alexnet": alexnet.get(name)}
        tables.add(
            "corruption_errors", model.columns, row, source=sources[name], trained_on=_trained_on(model, name)
        )
    add_summary(
        tables,
        model,
        corruption_source=corruptions.source,
        trained_corruptions=" ".join(name for name in settings.names if _trained_on(model, name)) or None,
        normalized_by=(settings.normalize_by or BASELINE) if state.spec.task_spec.counts_errors else None,
        corruption_accuracy_subset=mean_over(accuracies, settings.names),
    )
    if has_all_severities:  # Over fewer, these would be other quantities than the benchmark's.
        balanced = _accuracies(cells, settings, "balanced")
        add_summary(
            tables,
            model,
            corruption_accuracy=mean_over(accuracies, BENCHMARK),
            corruption_accuracy_19=mean_over(accuracies, CORRUPTIONS),
            balanced_images_corruption_accuracy=mean_over(balanced, BENCHMARK),
            mce_alexnet=mean_over(alexnet, BENCHMARK),
            **mean_errors(ce),
        )


@dataclass(frozen=True, kw_only=True)
class SelectionCorruptionEvaluation(Evaluation):
    """One corruption at several severities. It is always generated: the official files hold test images."""

    kind = "selection_corruption"

    split: str
    images: int
    name: str
    severities: tuple[int, ...]
    code: str | None
    """The digest of a user's own corruption."""
    windows: tuple[Window, ...] | None = None
    """One for each severity, if the images are spread."""

    @classmethod
    def for_selection(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        settings = spec.selection.scored_corruptions
        split = spec.selection.split
        if settings is None:
            return []
        size = manifest.data.sizes[split]
        images = min(settings.images, size)
        windows = spread(settings.names, settings.severities, images, size) if settings.spread else {}

        def windows_of(name: str) -> tuple[Window, ...] | None:
            if not windows:
                return None
            return tuple(windows[name, severity] for severity in settings.severities)

        return [
            cls(
                split=split,
                data=manifest.data.fingerprints[split],
                images=images,
                name=name,
                severities=settings.severities,
                code=_code(name, manifest),
                windows=windows_of(name),
            )
            for name in settings.names
        ]

    @property
    def methods(self) -> list[str]:
        return [*super().methods, *_methods(self.name)]

    def cost(self, times: TimeEstimates, models: int) -> float:
        per_image = times.decode + times.corrupt(self.name) + models * times.forward
        return len(self.severities) * self.images * per_image

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        for severity, window in self.cells:
            correct = outcome_of(scores[0], str(severity))
            yield Outcome(self.split, self.kind, f"{self.name}/{severity}", correct, window)

    @property
    def cells(self) -> list[tuple[int, Window | None]]:
        """Each severity with its window."""
        return list(itertools.zip_longest(self.severities, self.windows or ()))
