"""Guided search: what Optuna is told of a family's trials, and which configuration it chooses next."""

import math
from collections.abc import Container
from statistics import fmean

from raysearch.errors import InputError
from raysearch.pipeline.search.sampler import STARTUP_TRIALS, Observation, suggest
from raysearch.results.families import Family, Point
from raysearch.results.run_state import RunState
from raysearch.spec.identity import stream_seed
from raysearch.spec.metrics import METRICS
from raysearch.spec.trial import Trial


def can_choose(state: RunState, family: Family) -> bool:
    """Without Z there is nothing to learn from, so only the first, random, choices go ahead."""
    return len(family.points) < STARTUP_TRIALS or not math.isnan(_minimum_accuracy(state))


def next_point(state: RunState, family: Family, unended: Container[str]) -> Point | None:
    """None if no new configuration can be found. `unended` has the ids of the trials that are handed out."""
    space = family.space
    assert space
    configurations = state.configurations
    minimum = _minimum_accuracy(state)
    ranked_by = METRICS[state.spec.selection.metric].column

    def observe(config_id: str) -> Observation | None:
        trials = configurations.trials(config_id)
        if math.isnan(minimum) or any(trial.trial_id in unended for trial in trials):
            return None
        robustness = _mean_score(state, trials, ranked_by)
        shortfall = minimum - _mean_score(state, trials, "clean_accuracy")
        return Observation(robustness, shortfall)

    def is_new(point: Point) -> bool:
        try:
            configuration = space.at(point)
            if configurations.identify(configuration) in family.points:
                return False
            return not state.is_too_slow(configuration)
        except InputError:  # Each value is valid, but not these together.
            return False

    history = [(point, observe(config_id)) for config_id, point in family.points.items()]
    return suggest(space.axes, history, is_new, seed=stream_seed(family.name))


def _minimum_accuracy(state: RunState) -> float:
    """Z, or NaN until its anchor has been scored."""

    def best_accuracy(family: str) -> float:
        accuracies = []
        for config_id in state.families[family].points:
            completed = list(filter(state.selection_scores, state.configurations.trials(config_id)))
            if completed:
                accuracies.append(_mean_score(state, completed, "clean_accuracy"))
        return max(accuracies, default=math.nan)

    threshold = state.spec.selection.min_clean_accuracy
    return float(threshold.resolve(family=best_accuracy, original=state.original_accuracy))


def _mean_score(state: RunState, trials: list[Trial], column: str) -> float:
    """NaN unless every trial completed."""
    values = []
    for trial in trials:
        scores = state.selection_scores(trial)
        if scores is None:
            return math.nan
        values.append(scores[column])
    return fmean(values)
