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
    modules = [evaluator.model(each) for each in models]
    conditions = {"": False, "balanced": True} if cell.balanced_images else {"": False}
    return on_shared_images(modules, _corrupted_batches(cell, evaluator), conditions, evaluator.task)


def _corrupted_batches(cell: CorruptionEvaluation, evaluator: "Evaluator") -> Batches:
    context, hardware = evaluator.context, evaluator.hardware
    if context.official is None or cell.source == "generated":
        clean = evaluator.cell_batches("test", cell.images, cell.window)
        return corrupted(clean, cell.name, cell.severity, evaluator.task)
    size = evaluator.task.chunk_size(context.data.shape)
    batches = context.official.batches(cell.name, cell.severity, size, hardware.threads)
    return ((images.to(hardware.device), labels.to(hardware.device)) for images, labels in batches)


def _selection_corruption(
    evaluation: SelectionCorruptionEvaluation, evaluator: "Evaluator", models: Models
) -> list[Result]:
    modules = [evaluator.model(each) for each in models]
    clean_batches = cache(
        lambda window: list(evaluator.cell_batches(evaluation.split, evaluation.images, window))
    )
    outcomes: list[dict[str, PerImage]] = [{} for _ in modules]
    for severity, window in evaluation.cells:
        batches = corrupted(clean_batches(window), evaluation.name, severity, evaluator.task, cached=True)
        cell = shared_outcomes(modules, batches, {str(severity): False}, evaluator.task)
        for own, outcome in zip(outcomes, cell, strict=True):
            own |= outcome
    return list(map(result_of, outcomes))


def _balanced(evaluation: BalancedEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    modules = [evaluator.model(each) for each in models]
    return on_shared_images(modules, evaluator.batches(evaluation.split), {"": True}, evaluator.task)


def _attack(shard: AttackEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    return [_attack_one(shard, evaluator, each) for each in models]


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
    return _attacked({"pgd": pgd, "cw": cw}[shard.name](*shared, shard.eps, shard.start, steps=shard.steps))


def _attacked(result: AttackResult) -> Result:
    details = {"broken_by": result.broken_by, "warnings": result.warnings, "standard": result.standard}
    return {"total": len(result.robust), "bits": {"": pack(result.robust.cpu())}, "details": details}


def _analysis(evaluation: AnalysisEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    name, settings = evaluation.name, evaluation.analyses
    images, labels = evaluator.images(evaluation.split, 0, settings.images)
    modules = (None if name == "spectrum" else evaluator.in_passes(evaluator.loaded(each)) for each in models)
    findings = (analyze(name, module, images, labels, settings) for module in modules)
    return [{"details": {"tables": finding.tables, "note": finding.note}} for finding in findings]


def _by_the_task(evaluation: Evaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    """For the kinds that read a model's raw answers, which only its task understands."""
    task, data = evaluator.task, evaluator.context.data
    return [
        task.measure(evaluation, evaluator.model(each), evaluator.batches("test"), data) for each in models
    ]


def _samples(evaluation: SamplesEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    configurations = [each.configuration for each in models if each.configuration]
    return [{"details": {"png": sample_strip(each, evaluator.context.data)}} for each in configurations]


def _labels(evaluation: LabelsEvaluation, evaluator: "Evaluator", models: Models) -> list[Result]:
    data = evaluator.context.data
    labels, paths, subjects = [], list[str | None](), []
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
