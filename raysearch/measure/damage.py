"""Pictures of what corruptions do to a model's answers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from raysearch.evaluation.base import Result
from raysearch.evaluation.kinds.pictures import DamageEvaluation
from raysearch.evaluation.models import EvaluatedModel
from raysearch.measure.damaged_batches import corrupted
from raysearch.tasks.pictures import Damaged

if TYPE_CHECKING:
    from raysearch.measure.evaluator import Evaluator


def damaged_images(
    evaluation: DamageEvaluation, evaluator: "Evaluator", models: Sequence[EvaluatedModel]
) -> list[Result]:
    """One batch at most, which for a task of large images is fewer than `evaluation.images`."""
    task = evaluator.task
    batch = next(iter(evaluator.batches("test", stop=evaluation.images)))
    versions = {
        name: next(corrupted([batch], name, evaluation.severity, task))[0] for name in evaluation.names
    }
    shown = Damaged(*batch, versions, evaluator.context.data.classes)
    return [{"details": {"images": task.damage_pictures(evaluator.model(model), shown)}} for model in models]
