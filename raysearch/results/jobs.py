"""The evaluations that have no record yet, as jobs for the workers."""

from collections.abc import Callable

from raysearch.evaluation.base import MODELS_PER_JOB, Evaluation, Job, TimeEstimates
from raysearch.evaluation.kinds.attack import with_budgets_together
from raysearch.evaluation.models import DATA_ALONE, EvaluatedModel, ListedModel
from raysearch.results.run_state import RunState


def pending_jobs(state: RunState) -> list[Job]:
    """The final stage's jobs for today's finalists."""

    def is_scored(evaluated: EvaluatedModel, part: Evaluation) -> bool:
        return state.score(evaluated, part) is not None

    return final_jobs(state, state.finalists(), is_scored)


def original_jobs(state: RunState) -> list[Job]:
    """What comes before the search, since Z may be measured from the original."""
    if state.original is None or state.score(state.original.evaluated, state.plan.clean_and_gaussian):
        return []
    return [Job(state.plan.clean_and_gaussian, (state.original.evaluated,))]


def final_jobs(
    state: RunState, models: list[ListedModel], is_scored: Callable[[EvaluatedModel, Evaluation], bool]
) -> list[Job]:
    """What these models lack."""
    jobs = []
    for evaluation in state.plan.for_final_stage:
        wanted = [model.evaluated for model in (DATA_ALONE, *models) if evaluation.applies_to(model)]
        wanted = list(dict.fromkeys(wanted))  # Two families can share a trial.
        models_per_job = MODELS_PER_JOB if evaluation.shares_images else 1
        for part in evaluation.parts:
            lacking = [evaluated for evaluated in wanted if not is_scored(evaluated, part)]
            for first in range(0, len(lacking), models_per_job):
                jobs.append(Job(part, tuple(lacking[first : first + models_per_job])))
    return with_budgets_together(jobs)


def score_bytes(state: RunState, trials: int, jobs: list[Job]) -> int:
    """The room that the outcomes of so many trials and of these jobs take, in records and tables."""
    # If a forward pass costs 1 and all else nothing, an evaluation's cost is its number of images.
    counting = TimeEstimates(
        state.manifest.data, forward=1, gradient=0, corrupt=lambda *_: 0, analysis_passes=lambda *_: 0
    )
    images = trials * sum(evaluation.cost(counting, 1) for evaluation in state.plan.for_selection)
    images += sum(job.evaluation.cost(counting, len(job.models)) for job in jobs)
    return round(images * state.spec.task_spec.outcome_bytes)
