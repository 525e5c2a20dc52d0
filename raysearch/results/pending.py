"""The work that has no record yet."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from raysearch.evaluation.base import MODELS_PER_JOB, Evaluation, Job
from raysearch.evaluation.models import DATA_ALONE, EvaluatedModel, ListedModel
from raysearch.results.progress import Progress
from raysearch.results.run_state import RunState
from raysearch.store.run import SPEC, spec_was_changed

DAMAGE_SHOWN = 5


def pending_jobs(state: RunState) -> list[Job]:
    """The final stage's jobs for today's finalists."""
    return _jobs(state, state.finalists(), lambda evaluated, part: state.score(evaluated, part) is not None)


def original_jobs(state: RunState) -> list[Job]:
    """What comes before the search, since Z may be measured from the original."""
    if state.original is None or state.score(state.original.evaluated, state.plan.clean_and_gaussian):
        return []
    return [Job(state.plan.clean_and_gaussian, (state.original.evaluated,))]


def expected_jobs(state: RunState) -> list[Job]:
    """The final stage's jobs once the search has ended, with a stand-in for each model still to be picked."""
    spec = state.spec
    confirmed = list(spec.spaces)[: 2 if spec.search.confirm == "pick" else None]
    picks = [
        ListedModel(
            EvaluatedModel(f"{family} {seed}", None, space.at(next(space.points()))),
            {},
            is_finalist=True,
            leads=not seed,
        )
        for family, space in spec.spaces.items()
        for seed in range(spec.seed_count if family in confirmed else len(spec.seeds))
    ]
    references = [model for model in state.finalists() if model.evaluated.reference]
    scored = {part.evaluation_id for part in state.plan.selection_parts}

    def is_scored(evaluated: EvaluatedModel, part: Evaluation) -> bool:
        return part.evaluation_id in scored if evaluated.configuration else bool(state.score(evaluated, part))

    return _jobs(state, picks + references, is_scored)


def _jobs(
    state: RunState, models: list[ListedModel], is_scored: Callable[[EvaluatedModel, Evaluation], bool]
) -> list[Job]:
    jobs = []
    for evaluation in state.plan.for_final_stage:
        wanted = dict.fromkeys(
            each.evaluated for each in (DATA_ALONE, *models) if evaluation.applies_to(each)
        )
        together = MODELS_PER_JOB if evaluation.shares_images else 1
        for part in evaluation.parts:
            lacking = [evaluated for evaluated in wanted if not is_scored(evaluated, part)]
            jobs += [Job(part, tuple(lacking[i : i + together])) for i in range(0, len(lacking), together)]
    return jobs


@dataclass(frozen=True)
class Unfinished:
    """The work that another `run` would do."""

    trials: int
    failed: int
    jobs: dict[str, int]
    """The final stage's, by kind."""
    damaged: list[str]
    """Files of the run that are missing, cut short or changed."""

    def sentences(self) -> list[str]:
        damaged = ", ".join(self.damaged[:DAMAGE_SHOWN])
        if len(self.damaged) > DAMAGE_SHOWN:
            damaged += f" and {len(self.damaged) - DAMAGE_SHOWN:,} more"
        counts = {
            "Missing, damaged or changed": damaged,
            "Trials still to train or score": self.trials,
            "Failed trials": self.failed,
            "Final-stage tasks still to do": ", ".join(f"{n} {kind}" for kind, n in self.jobs.items()),
        }
        return [f"{what}: {count}." for what, count in counts.items() if count]

    def __bool__(self) -> bool:
        return bool(self.trials or self.failed or self.jobs or self.damaged)


def unfinished(state: RunState) -> Unfinished:
    progress = Progress.of(state, {})
    jobs = Counter(job.evaluation.kind for job in (*original_jobs(state), *pending_jobs(state)))
    jobs["labels"] = len(state.unlabelled_splits())
    damaged = sorted(state.records.damaged)
    if spec_was_changed(state.folder, state.manifest):
        damaged.insert(0, SPEC)
    trials = progress.left + len(state.cleaned_finalists() - state.retraining)
    return Unfinished(trials, progress.ended.get("failed", 0), dict(+jobs), damaged)
