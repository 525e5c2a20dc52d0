"""Optuna's choice of the next configuration, given all that is known."""

import math
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler

from raysearch.selection.rule import TOLERANCE
from raysearch.spec.identity import stream_seed
from raysearch.spec.space import Axis
from raysearch.spec.values import is_share, read_number

Point = tuple[Any, ...]
STARTUP_TRIALS = 4


@dataclass(frozen=True)
class Observation:
    """Both are NaN for a configuration that diverged, failed or was pruned."""

    robustness: float
    shortfall: float
    """Z minus clean accuracy: the constraint, met at 0 and below."""


def default_sampler(seed: int) -> BaseSampler:
    return optuna.samplers.GPSampler(seed=seed, n_startup_trials=STARTUP_TRIALS)


def suggest(
    axes: Sequence[Axis],
    history: Sequence[tuple[Point, Observation | None]],
    is_new: Callable[[Point], bool],
    *,
    seed: int = 0,
    sampler: Callable[..., BaseSampler] = default_sampler,
) -> Point | None:
    """A point that `is_new`, or None if there is none to find. Points in flight have no observation.

    The study is built anew each time, so resuming, a larger budget and a new Z need no code of their own.
    """
    dimensions = {axis.key: _Dimension(axis) for axis in axes}
    space = {key: dimension.distribution for key, dimension in dimensions.items()}
    seed = stream_seed("guide", seed, len(history)) % 2**32
    scored = [seen for _, seen in history if seen and not math.isnan(seen.robustness)]
    worst = Observation(
        min((s.robustness for s in scored), default=0), max([0.01, *(s.shortfall for s in scored)])
    )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study = optuna.create_study(direction="maximize", sampler=sampler(seed=seed))
        for point, observation in history:
            study.enqueue_trial({k: d.encode(v) for (k, d), v in zip(dimensions.items(), point, strict=True)})
            trial = study.ask(space)
            if observation:
                observation = worst if math.isnan(observation.robustness) else observation
                trial.set_constraint("clean_accuracy", observation.shortfall - TOLERANCE)
                study.tell(trial, observation.robustness)
        wished = study.ask(space).params
    return _nearest_new(dimensions, wished, is_new, random.Random(seed))


def _nearest_new(
    dimensions: Mapping[str, "_Dimension"],
    params: dict[str, Any],
    is_new: Callable[[Point], bool],
    rng: random.Random,
) -> Point | None:
    """A wish that is already trained would teach nothing, so step away from it, further each time."""
    moved = params
    for attempt in range(2000):
        point = tuple(dimension.decode(moved[key]) for key, dimension in dimensions.items())
        if is_new(point):
            return point
        moved = {key: d.nudge(params[key], 0.02 * (attempt + 1), rng) for key, d in dimensions.items()}
    return None


class _Dimension:
    """An axis as Optuna sees it. A list of numbers is searched by rank, so that neighbours count as alike."""

    def __init__(self, axis: Axis) -> None:
        self.axis, self.choices = axis, list(axis.choices or ())
        self.distribution: BaseDistribution
        if axis.range and axis.whole:
            self.distribution = IntDistribution(int(axis.range.low), int(axis.range.high), axis.range.log)
        elif axis.range:
            self.distribution = FloatDistribution(axis.range.low, axis.range.high, axis.range.log)
        elif all(type(choice) in (int, float) for choice in self.choices) or all(map(is_share, self.choices)):
            self.choices.sort(key=read_number)
            self.distribution = IntDistribution(0, len(self.choices) - 1)
        else:
            self.distribution = CategoricalDistribution(range(len(self.choices)))

    def encode(self, value: Any) -> Any:
        return value if self.axis.range else self.choices.index(value)

    def decode(self, param: Any) -> Any:
        if self.axis.range is None:
            return self.choices[param]
        # Three digits: finer than any effect that a search can measure, and readable in a table.
        return (
            param
            if self.axis.whole
            else min(max(float(f"{param:.3g}"), self.axis.range.low), self.axis.range.high)
        )

    def nudge(self, param: Any, spread: float, rng: random.Random) -> Any:
        """A random neighbour, about `spread` of the axis away."""
        scale = self.distribution
        if not isinstance(scale, IntDistribution | FloatDistribution):
            return rng.randrange(len(self.choices)) if rng.random() < spread else param
        moved = min(
            max(param + rng.gauss(0, min(spread, 0.5) * (scale.high - scale.low)), scale.low), scale.high
        )
        return round(moved) if isinstance(scale, IntDistribution) else moved
