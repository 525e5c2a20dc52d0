"""A model's outcomes on the shifted sets, with pictures of what it gets wrong there."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from raysearch.evaluation.answers import CELL_KEPT
from raysearch.evaluation.base import Result, result_of
from raysearch.evaluation.kinds.pictures import BoxesEvaluation
from raysearch.evaluation.kinds.shifted import ShiftedEvaluation
from raysearch.evaluation.models import EvaluatedModel
from raysearch.measure.scoring import HasConfidence, accumulated, packed_answers
from raysearch.tasks.pictures import as_png
from raysearch.tasks.runtime import ScoreAccumulator

if TYPE_CHECKING:
    from raysearch.measure.evaluator import Evaluator

MISTAKES_SHOWN = 7
BOXED_IMAGES = 4
THUMBNAIL_SIDE = 128


def on_shifted_sets(
    evaluation: ShiftedEvaluation, evaluator: "Evaluator", models: Sequence[EvaluatedModel]
) -> list[Result]:
    batches = (
        batch
        for name, start, stop in evaluation.ranges
        for batch in evaluator.batches(f"shifted/{name}", start, stop)
    )
    modules = [evaluator.model(model) for model in models]
    accumulators = [
        by_condition[""] for by_condition in accumulated(modules, batches, {"": False}, evaluator.task)
    ]
    results = []
    for module, accumulator in zip(modules, accumulators, strict=True):
        details: dict[str, Any] = packed_answers(accumulator, CELL_KEPT)
        if evaluation.split == "test":
            details["pictures"] = _pictures(evaluation, evaluator, module, accumulator)
        results.append(result_of({"": accumulator.outcome()}, **details))
    return results


def _pictures(
    evaluation: ShiftedEvaluation, evaluator: "Evaluator", module: nn.Module, accumulator: ScoreAccumulator
) -> list[dict[str, Any]]:
    """`image` counts through all the sets, as the outcome does."""
    if isinstance(accumulator, HasConfidence):
        answers = accumulator.answers(len(accumulator.outcome())).first
        return _mistakes(evaluation, evaluator, answers)
    if BoxesEvaluation.suits(evaluator.context.spec.task_spec):
        return _boxes(evaluation, evaluator, module)
    return []


def _mistakes(
    evaluation: ShiftedEvaluation, evaluator: "Evaluator", answers: NDArray[Any]
) -> list[dict[str, Any]]:
    data = evaluator.context.data
    pictures = []
    for (name, start, stop), part in zip(evaluation.ranges, evaluation.slices.values(), strict=True):
        labels = np.asarray(data.split(f"shifted/{name}").labels[start:stop])
        for at in surest_mistakes(labels, answers[part]):
            images, _ = next(iter(evaluator.batches(f"shifted/{name}", start + at, start + at + 1)))
            predicted, probability = answers[part][at].tolist()
            picture = {
                "set": name,
                "image": part.start + at,
                "class_name": data.classes[labels[at]],
                "predicted": data.classes[predicted],
                "probability": probability,
                "png": as_png(images[0], THUMBNAIL_SIDE),
            }
            pictures.append(picture)
    return pictures


def surest_mistakes(labels: NDArray[np.int64], answers: NDArray[Any]) -> list[int]:
    """Positions of wrong answers. Every confusion gives its surest before any gives a second."""
    wrong = np.flatnonzero((answers["predicted"] != labels) & (answers["predicted"] >= 0))
    wrong = wrong[np.argsort(-answers["confidence"][wrong], kind="stable")]
    confusions = np.stack([labels[wrong], answers["predicted"][wrong]], axis=1)
    firsts = np.sort(np.unique(confusions, axis=0, return_index=True)[1])
    ordered = np.concatenate([wrong[firsts], np.delete(wrong, firsts)])
    return [int(at) for at in ordered[:MISTAKES_SHOWN]]


def _boxes(evaluation: ShiftedEvaluation, evaluator: "Evaluator", module: nn.Module) -> list[dict[str, Any]]:
    pictures = []
    for (name, start, stop), part in zip(evaluation.ranges, evaluation.slices.values(), strict=True):
        batches = evaluator.batches(f"shifted/{name}", start, min(start + BOXED_IMAGES, stop))
        boxes = BoxesEvaluation(data=evaluation.data)
        result = evaluator.task.measure(boxes, module, batches, evaluator.context.data)
        pictures.append({"set": name, "image": part.start, "png": result["details"]["png"]})
    return pictures
