"""How each kind of evaluation is measured. Each function returns one result for each of its models."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from raysearch.analysis import analyze
from raysearch.attacks import AttackResult, autoattack_at, cw, pgd
from raysearch.data.kept import seen_by_models
from raysearch.data.split import Batches
from raysearch.evaluation.answers import CLEAN_KEPT
from raysearch.evaluation.base import Evaluation, Result, result_of
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.evaluation.kinds.corruption import CorruptionEvaluation, SelectionCorruptionEvaluation
from raysearch.evaluation.kinds.gaussian import BalancedEvaluation, GaussianEvaluation
from raysearch.evaluation.kinds.labels import LabelsEvaluation, TrainingImagesEvaluation
from raysearch.evaluation.kinds.pictures import SamplesEvaluation
from raysearch.evaluation.models import EvaluatedModel
from raysearch.evaluation.outcomes import PerImage
from raysearch.evaluation.spread import Window
from raysearch.hardware import send
from raysearch.measure.damage import damaged_images
from raysearch.measure.damaged_batches import corrupted
from raysearch.measure.scoring import on_shared_images, sample_strip, shared_outcomes, under_noise
from raysearch.measure.shifted import on_shifted_sets
from raysearch.models.classifier import Classifier
from raysearch.store.records import pack

if TYPE_CHECKING:
    from raysearch.measure.evaluator import Evaluator


Models = Sequence[EvaluatedModel]


def _gaussian(evaluation: GaussianEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    split = evaluation.split
    kept = CLEAN_KEPT if split == "test" else 0
    results = []
    for model in models:
        batches = evaluator.batches(split)
        clean = evaluator.clean_batches(model, split)
        results.append(
            under_noise(evaluator.model(model), batches, evaluation.sigmas, evaluator.task, kept, clean)
        )
    return results


def _corruption(cell: CorruptionEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    modules = [evaluator.model(model) for model in models]
    conditions = {"": False}
    if cell.balanced_images:
        conditions["balanced"] = True
    return on_shared_images(modules, _corrupted_batches(cell, evaluator), conditions, evaluator.task)


def _corrupted_batches(cell: CorruptionEvaluation, evaluator: "Evaluator") -> Batches:
    context = evaluator.context
    hardware = evaluator.hardware
    if context.official is None or cell.source == "generated":
        clean = evaluator.cell_batches("test", cell.images, cell.window)
        return corrupted(clean, cell.name, cell.severity, evaluator.task)
    size = evaluator.task.chunk_size(context.data.shape)
    batches = context.official.batches(cell.name, cell.severity, size, hardware.threads)
    return ((send(images, hardware.device), send(labels, hardware.device)) for images, labels in batches)


def _selection_corruption(
    evaluation: SelectionCorruptionEvaluation, evaluator: "Evaluator", models: Models
) -> list[Result]:
    modules = [evaluator.model(model) for model in models]

    @cache
    def clean_batches(window: Window | None) -> Batches:
        return list(evaluator.cell_batches(evaluation.split, evaluation.images, window))

    outcomes: list[dict[str, PerImage]] = [{} for _ in modules]
    for severity, window in evaluation.cells:
        batches = corrupted(clean_batches(window), evaluation.name, severity, evaluator.task, cached=True)
        cell = shared_outcomes(modules, batches, {str(severity): False}, evaluator.task)
        for by_severity, outcome in zip(outcomes, cell, strict=True):
            by_severity |= outcome
    return list(map(result_of, outcomes))


def _balanced(evaluation: BalancedEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    modules = [evaluator.model(model) for model in models]
    return on_shared_images(modules, evaluator.batches(evaluation.split), {"": True}, evaluator.task)


def _attack(shard: AttackEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    return [_attack_one(shard, evaluator, model) for model in models]


def _attack_one(shard: AttackEvaluation, evaluator: "Evaluator", model: EvaluatedModel) -> Result:
    """The shard's first position is its seed, so the result does not depend on who runs it, or when."""
    assert shard.start is not None and shard.stop is not None
    module = evaluator.loaded(model)
    images, labels = evaluator.images(shard.split, shard.start, shard.stop)
    if model.threat_model == "after_balancing" and isinstance(module, Classifier):
        images = module.balance(images)
        module = module.body
    shared = (evaluator.in_passes(module), images, labels, shard.norm)
    if shard.steps is None:
        budgets = [shard.eps, *shard.further_eps]
        first, *others = autoattack_at(*shared, budgets, shard.start, screen=bool(shard.screen))
        return {**_attacked(first), "beside": list(map(_attacked, others))}
    attack = {"pgd": pgd, "cw": cw}[shard.name]
    return _attacked(attack(*shared, shard.eps, shard.start, steps=shard.steps))


def _attacked(result: AttackResult) -> Result:
    details = {"broken_by": result.broken_by, "warnings": result.warnings, "standard": result.standard}
    return {"total": len(result.robust), "bits": {"": pack(result.robust.cpu())}, "details": details}


def _analysis(evaluation: AnalysisEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    name = evaluation.name
    settings = evaluation.analyses
    images, labels = evaluator.images(evaluation.split, 0, settings.images)
    results: list[Result] = []
    for model in models:
        module = None
        if name != "spectrum":  # That one looks at the images alone.
            module = evaluator.in_passes(evaluator.loaded(model))
        finding = analyze(name, module, images, labels, settings)
        results.append({"details": {"tables": finding.tables, "note": finding.note}})
    return results


def _by_the_task(evaluation: Evaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    """For the kinds that read a model's raw answers, which only its task understands."""
    task = evaluator.task
    data = evaluator.context.data
    return [
        task.measure(evaluation, evaluator.model(model), evaluator.batches("test"), data) for model in models
    ]


def _samples(evaluation: SamplesEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    configurations = [model.configuration for model in models if model.configuration]
    strips = [sample_strip(configuration, evaluator.context.data) for configuration in configurations]
    return [{"details": {"png": strip}} for strip in strips]


def _labels(evaluation: LabelsEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    data = evaluator.context.data
    labels = []
    paths: list[str | None] = []
    subjects = []
    for name, start, stop in evaluation.ranges or [(evaluation.split, 0, None)]:
        labels += data.split(name).labels[start:stop].tolist()
        paths += data.paths[name][start:stop]
        subjects += data.subjects[name][start:stop].tolist()
    details: dict[str, Any] = {"labels": labels}
    if any(paths):
        details["paths"] = paths
    # Numbered as they come, since a key is the digest of a patient's name. 0 is an image on its own.
    numbers: dict[int, int] = {}
    groups = [numbers.setdefault(key or -image - 1, len(numbers)) for image, key in enumerate(subjects)]
    if len(numbers) < len(subjects):
        details["groups"] = groups
    return [{"details": details}]


def _training_images(
    evaluation: TrainingImagesEvaluation, evaluator: "Evaluator", models: Models
) -> list[Result]:
    seen = seen_by_models(evaluator.context.data.listings, evaluator.context.spec)
    return [{"details": {"identities": seen.trained} | seen.model_dump(exclude={"trained", "splits"})}]


MEASUREMENTS: dict[str, Callable[[Any, "Evaluator", Models], list[Result]]] = {
    "gaussian": _gaussian,
    "corruption": _corruption,
    "selection_corruption": _selection_corruption,
    "shifted": on_shifted_sets,
    "balanced": _balanced,
    "attack": _attack,
    "analysis": _analysis,
    "mistakes": _by_the_task,
    "boxes": _by_the_task,
    "damage": damaged_images,
    "samples": _samples,
    "labels": _labels,
    "training_images": _training_images,
}
"""By `Evaluation.kind`."""
